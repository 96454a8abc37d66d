"""The log rule, against writers that lose, repeat and outlive their records."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.engine.log import Cursor, FrameReader, FrameWriter, claim_record
from headrace.errors import LogError
from headrace_schemas.history import Frame, Released

CLAIM = claim_record("test")


def frame(label: int, size: int = 0) -> Frame:
    return Frame(label, 0, [Released(each) for each in range(size)])


def frames_in(log, cursor=None) -> list[Frame]:
    reader = FrameReader(0, cursor)
    found = (reader.read(at, *log[at]) for at in range(reader.next_offset, len(log)))
    return [each for each in found if each is not None]


class Writer:
    """A decider that believes what it read up to its claim, and all that it has written since."""

    def __init__(self, log):
        self.believed = frames_in(log)
        self.numbering = FrameWriter(len(log), chunk_bytes=16)
        self.unsent, self.landed = [], []
        self.has_gap = False
        log.append(CLAIM)


actions = st.lists(
    st.tuples(
        st.sampled_from(["claim", "lose", "repeat", "junk", *["decide"] * 3, *["land"] * 10]),
        st.sampled_from([0, 0, 0, 1, 2]),
        st.integers(0, 12),
    ),
    min_size=20,
    max_size=120,
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(actions)
def test_readers_see_one_history_whatever_the_writers_suffer(actions):
    log = []
    writers, expected = [Writer(log)], []
    for label, (action, age, size) in enumerate(actions):
        writer = writers[max(0, len(writers) - 1 - age)]
        if action == "claim":
            writers.append(Writer(log))
        elif action == "junk":
            log.append([(None, None), (b"HR", b""), (b"x" * len(CLAIM.key), b"x")][size % 3])
        elif action == "decide":
            writer.believed.append(decided := frame(label, size))
            *parts, last = writer.numbering.records(decided)
            writer.unsent += [*((each, None) for each in parts), (last, decided)]
        elif action == "repeat" and writer.landed:
            log.append(writer.landed[size % len(writer.landed)])
        elif action == "lose" and writer.unsent:
            writer.unsent.pop(0)
            writer.has_gap = True
        elif action == "land" and writer.unsent:
            record, completed = writer.unsent.pop(0)
            log.append(record)
            writer.landed.append(record)
            if completed and writer is writers[-1] and not writer.has_gap:
                expected.append(completed)
                # No fork: a frame counts only on top of all that its writer built it on.
                assert expected == writer.believed[: len(expected)]
    assert frames_in(log) == expected

    reader, seen = FrameReader(0), []
    for offset, record in enumerate(log):
        seen += filter(None, [reader.read(offset, *record)])
        assert reader.read(offset, *record) is None
        assert seen + frames_in(log, reader.cursor) == expected


def test_a_cursor_never_points_inside_a_frame():
    first, *rest = FrameWriter(0, chunk_bytes=8).records(frame(1))
    reader = FrameReader(0)
    reader.read(0, *CLAIM)
    reader.read(1, *first)
    assert reader.cursor == Cursor(1, 0, 0)
    assert frames_in([CLAIM, first, *rest], reader.cursor) == [frame(1)]


def test_a_hole_in_the_topic_halts_the_reader():
    with pytest.raises(LogError, match="jumps from offset 0 to 5"):
        FrameReader(0).read(5, *CLAIM)


def test_an_unreadable_frame_halts_the_reader_only_if_it_is_valid():
    [(key, _)] = FrameWriter(0).records(frame(1))
    assert frames_in([CLAIM, CLAIM, (key, b"damaged")]) == []
    reader = FrameReader(0)
    reader.read(0, *CLAIM)
    with pytest.raises(LogError, match=r"offset 1 .* cannot be read"):
        reader.read(1, key, b"damaged")
    assert reader.cursor == Cursor(1, 0, 0)


def test_a_newer_wire_version_halts_the_reader():
    with pytest.raises(LogError, match="Upgrade this service"):
        frames_in([(CLAIM.key[:2] + b"\xff" + CLAIM.key[3:], CLAIM.value)])
