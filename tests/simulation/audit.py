"""Whether the state that is rebuilt from history is the state that wrote it."""

from collections import OrderedDict

from headrace.engine.deadlines import Deadlines, Leases
from headrace.engine.memory import Memory
from headrace.engine.runs import Run
from headrace.engine.state import State
from headrace.engine.store import Journal, MemoryStore
from simulation.checker.reading import valid_frames

_SHARE_OF_FRAMES = 0.03


class Audit:
    def __init__(self, random):
        self._random, self._pictures = random, {}

    def note(self, epoch, key):
        """Called as a frame is cut, with the key of its last record."""
        if self._random.random() < _SHARE_OF_FRAMES:
            self._pictures[epoch.partition, key] = _picture(epoch._state)

    def comparisons(self, history, serving):
        """Yields a name, the live value and the rebuilt one, for each part of each picture."""
        for partition, records in enumerate(history):
            state = State(MemoryStore())
            for offset, frame in valid_frames(records):
                state.apply_frame(frame)
                if live := self._pictures.get((partition, records[offset].key)):
                    yield from _compare(f"partition {partition} at {offset}", live, state)
            if partition in serving:
                yield from _compare(
                    f"partition {partition}", _picture(serving[partition]._state), state
                )


def _compare(where, live, state):
    for name, rebuilt in _picture(state).items():
        yield f"{name} of {where}", live[name], rebuilt


def _picture(state):
    return {name: _plain(value) for name, value in vars(state).items()}


def _plain(value):
    match value:
        case Leases():
            return None  # Renewals are not events: each epoch starts them afresh.
        case Deadlines():
            return sorted(value._due.items())
        case MemoryStore():
            return len(value._blobs)
        case Journal():
            return list(value)
        case Memory():
            return _picture(value)
        case Run():
            return {name: _plain(getattr(value, name)) for name in Run.__slots__}
        case dict() | OrderedDict():
            return [(key, _plain(each)) for key, each in value.items()]
        case set():
            return sorted(value)
    return repr(value)
