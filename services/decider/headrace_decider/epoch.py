"""One tenure of one partition: claim, restore, serve and confirm. It does no I/O of its own."""

import enum
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from headrace.engine.core import Core
from headrace.engine.ids import LOCAL_ADDRESS
from headrace.engine.log import FrameReader, FrameWriter, HistoryRecord, claim_record
from headrace.engine.outgoing import LOCAL, effects
from headrace.engine.partition import Environment
from headrace.engine.state import State
from headrace.engine.store import Store
from headrace.telemetry.timeline import Timeline
from headrace_schemas.commands import Report, TaskLease, TaskReturned
from headrace_schemas.history import Decision, Frame
from headrace_schemas.outputs import Reply, Task

# Work is done in slices, so that no partition keeps another waiting, and a frame stays small.
_SLICE = 256
_MOST_SLICES_PER_FRAME = 8
_MOST_BYTES_PER_FRAME = 8 * 2**20
_TICK_PATIENCE_MS = 1000
_STALL_RETRY_MS = 10_000


class InboxRecord(NamedTuple):
    offset: int
    append_time: int
    value: bytes | None
    traceparent: str = ""


class ReadRecord(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None


class Port(Protocol):
    """The I/O that an epoch asks for. Each outcome comes back as a call of one of its methods."""

    def clock(self) -> int: ...
    def append(self, epoch: "Epoch", records: list[HistoryRecord]) -> None: ...
    def send_tick(self, epoch: "Epoch") -> None: ...
    def follow_history(self, epoch: "Epoch", offset: int | None) -> None:
        """None stops following."""

    def read_inbox(self, epoch: "Epoch", offset: int) -> None: ...
    def run_locally(self, epoch: "Epoch", tasks: list[Task], replies: list[Reply]) -> None: ...
    def lost(self, epoch: "Epoch", reason: str) -> None:
        """The epoch is over, and whatever it has not confirmed is void."""


class Stage(enum.Enum):
    CLAIMING = enum.auto()
    RESTORING = enum.auto()
    SERVING = enum.auto()
    DRAINING = enum.auto()
    OVER = enum.auto()


class Epoch:
    def __init__(
        self,
        environment: Environment,
        partition: int,
        store: Store,
        port: Port,
        timeline: Timeline | None = None,
    ) -> None:
        self.partition, self.timeline = partition, timeline
        self.stage = Stage.CLAIMING
        self.confirmed_offset = 0
        """Of the inbox."""
        self.backlog: deque[InboxRecord] = deque()
        self.backlog_bytes = 0
        self._environment, self._port = environment, port
        self._has_local_activities = any(each.local for each in environment.app.activities)
        self._state = State(store)
        self._reader = FrameReader(partition)
        self._writer = FrameWriter(-1)
        self._core: Core | None = None
        self._unconfirmed: deque[tuple[int, Frame]] = deque()
        self._acknowledged = 0
        self._acknowledged_at: int | None = None
        self._following = False
        self._has_stalled_runs, self._retry_stalls_at = True, 0
        self._drafted_slices = self._drafted_bytes = 0
        self._ticked, self._no_tick_before = False, 0
        self._clock_lag = 0
        self._local_attempts: set[tuple[str, int, int]] = set()

    @property
    def number(self) -> int:
        return self._writer.epoch

    def claim(self, owner: str) -> None:
        self._port.append(self, [claim_record(owner)])

    def on_appended(self, key: bytes, offset: int | None, error: str | None) -> None:
        """Called for each appended record, in order. A report may carry no offset."""
        if self.stage is Stage.OVER:
            return
        if error is not None:
            self._lose(f"a write to history failed: {error}")
        elif self.stage is Stage.CLAIMING:
            self._claimed(offset)
        else:
            self._acknowledged, self._acknowledged_at = self._acknowledged + 1, offset
            if offset == self._reader.next_offset:
                self._reader.assemble(offset, key, b"")
            self._confirm()

    def on_history(self, records: Iterable[ReadRecord]) -> None:
        for record in records:
            if self.stage is Stage.RESTORING:
                if (frame := self._reader.read(*record)) is not None:
                    self._state.apply_frame(frame)
                    if self.timeline is not None:
                        self.timeline.read(frame)
                if record.offset == self.number:
                    self._restored()
            elif self.stage is not Stage.OVER:
                self._reader.assemble(record.offset, record.key, b"")
        if self._core is not None and self.stage is not Stage.OVER:
            self._confirm()

    def on_commands(self, records: list[InboxRecord]) -> None:
        if self.stage is Stage.SERVING and records:
            self._clock_lag = max(0, records[-1].append_time - self._port.clock())
            self.backlog += records
            self.backlog_bytes += sum(len(each.value or b"") for each in records)

    def on_local_report(self, report: Report) -> None:
        if self._core is not None and self.stage is not Stage.OVER:
            if type(report) is not TaskLease:
                self._local_attempts.discard((report.run_id, report.step, report.dispatch))
            self._core.report_local(report, self._clock())
            self._no_tick_before = 0

    def work(self) -> bool:
        """Do a slice of what is waiting. Returns whether another could follow at once."""
        core = self._core
        if core is None or self.stage is not Stage.SERVING or self._is_draft_full():
            return False
        clock = self._clock()
        if clock >= self._retry_stalls_at:
            self._retry_stalls_at = clock + _STALL_RETRY_MS
            self._has_stalled_runs = core.retry_passing_stalls()
        if self._has_stalled_runs:
            self._has_stalled_runs = core.resume_stalled(clock)
        if self.backlog:
            self._take_commands(core, clock)
        elif (wake := self.wake_at()) is not None and wake + self._clock_lag <= clock:
            self._ticked, self._no_tick_before = True, clock + _TICK_PATIENCE_MS
            self._port.send_tick(self)
        return bool(self.backlog or self._has_stalled_runs) and not self._is_draft_full()

    def wake_at(self) -> int | None:
        """When `work` will have a tick to send, by the port's clock."""
        if self._core is None or self.stage is not Stage.SERVING:
            return None
        if self.backlog or self._is_draft_full():
            return None
        due = self._core.next_deadline()
        return due and max(due, self._no_tick_before) - self._clock_lag

    def flush(self) -> None:
        """Append all that was decided since the last frame. It need not wait to be confirmed."""
        self._drafted_slices = self._drafted_bytes = 0
        if self._core is not None and self.stage is not Stage.OVER and self._core.has_news:
            frame = self._core.cut_frame()
            records = self._writer.records(frame)
            self._unconfirmed.append((self._writer.number, frame))
            self._port.append(self, records)

    def drain(self) -> None:
        """Take no more commands, and begin no more local steps."""
        if self.stage is Stage.SERVING:
            self.stage = Stage.DRAINING
            self.backlog.clear()
            self.backlog_bytes = 0

    @property
    def is_drained(self) -> bool:
        if self._core is None or self.stage is Stage.OVER:
            return True
        return not (self._core.has_news or self._unconfirmed or self._local_attempts)

    def close(self) -> None:
        self.stage = Stage.OVER
        self._follow(False)
        if self._core is not None:
            self._core.close()

    def _clock(self) -> int:
        """The port's clock, put forward by as much as the inbox shows it to be slow.

        Otherwise ticks would be late, and the gaps between them would pass for outages, in which
        no lease runs out.
        """
        return self._port.clock() + self._clock_lag

    def _claimed(self, offset: int | None) -> None:
        if offset is None:
            self._lose("Kafka did not say where the claim landed")
        else:
            self._writer, self.stage = FrameWriter(offset), Stage.RESTORING
            self._follow(True)

    def _restored(self) -> None:
        self._core = Core(self._environment, self.partition, self._state, self._port.clock())
        self.stage, self.confirmed_offset = Stage.SERVING, self._state.inbox_offset
        self._port.read_inbox(self, self._state.inbox_offset)
        if self.timeline is not None:
            self.timeline.go_live(taken_over=self.number > 0)

    def _confirm(self) -> None:
        if self._reader.epoch != self.number:
            self._lose("another decider claimed it")
            return
        in_doubt, at = self._reader.number < self._acknowledged, self._acknowledged_at
        if in_doubt and at is not None and at < self._reader.next_offset:
            self._lose("history lacks a record that Kafka had acknowledged")
            return
        # Somebody else's records lie between ours, so only the log can say whether ours count.
        self._follow(in_doubt)
        while self._unconfirmed and self._unconfirmed[0][0] <= self._reader.number:
            _, frame = self._unconfirmed.popleft()
            self.confirmed_offset = frame.inbox_offset
            # A step can be local under code that no longer is, and then it is sent as an entry.
            if self._has_local_activities or any(type(e) is not Decision for e in frame.entries):
                self._start_local_steps(frame)
            if self.timeline is not None:
                self.timeline.read(frame)

    def _start_local_steps(self, frame: Frame) -> None:
        tasks, replies = [], []
        for effect in effects(frame):
            if isinstance(effect, Task) and effect.queue == LOCAL:
                tasks.append(effect)
            elif isinstance(effect, Reply) and effect.to.startswith(LOCAL_ADDRESS):
                replies.append(effect)
        while tasks and self.stage is Stage.DRAINING:
            task, reason = tasks.pop(), "The decider was handing its partition over."
            self.on_local_report(
                TaskReturned(task.workflow_id, task.run_id, task.step, task.dispatch, reason)
            )
        if tasks or replies:
            self._local_attempts.update((each.run_id, each.step, each.dispatch) for each in tasks)
            self._port.run_locally(self, tasks, replies)

    def _take_commands(self, core: Core, clock: int) -> None:
        backlog, state = self.backlog, self._state
        self._drafted_slices += 1
        for _ in range(min(_SLICE, len(backlog))):
            offset, append_time, value, traceparent = backlog[0]
            if offset >= state.inbox_offset:
                if not core.advance(append_time, clock, _SLICE):
                    break
                core.handle(offset, value, traceparent)
            backlog.popleft()
            size = len(value) if value else 0
            self.backlog_bytes -= size
            self._drafted_bytes += size
            if self._drafted_bytes >= _MOST_BYTES_PER_FRAME:
                break
        if self._ticked:
            # If the broker's clock is behind ours, ticking again at once would not help.
            shortfall = (core.next_deadline() or 0) - state.inbox_time
            self._ticked, self._no_tick_before = False, clock + min(shortfall, _TICK_PATIENCE_MS)
        else:
            self._no_tick_before = 0

    def _is_draft_full(self) -> bool:
        return (
            self._drafted_slices >= _MOST_SLICES_PER_FRAME
            or self._drafted_bytes >= _MOST_BYTES_PER_FRAME
        )

    def _follow(self, wanted: bool) -> None:
        if wanted != self._following:
            self._following = wanted
            self._port.follow_history(self, self._reader.next_offset if wanted else None)

    def _lose(self, reason: str) -> None:
        self.close()
        self._port.lost(self, reason)
