"""The decider of one partition, without any I/O: records go in, and frames come out."""

from collections import deque

from headrace.engine import inbox, sealing
from headrace.engine.code import Code
from headrace.engine.partition import Environment, Partition
from headrace.engine.refusal import Refusal
from headrace.engine.rules import activities, closing, requests, starts, steps, waiting
from headrace.engine.rules.rejections import reject
from headrace.engine.runs import ActivityStep
from headrace.engine.state import BEGIN, NO_RUN, TIMEOUT, State
from headrace_schemas import commands, events
from headrace_schemas.history import Frame, MessageTaken, Released

HOLD_MS = 3_000
"""How long a command for an unknown id waits for a start that is being forwarded."""
_RESUMES_PER_SLICE = 20
_ROLLOVERS_PER_COMMAND = 100


class Core:
    """Made from a state that is up to date with history, at the start of an epoch."""

    def __init__(self, environment: Environment, number: int, state: State, clock: int) -> None:
        self.state = state
        self._p = Partition(environment, number, state)
        self._code = Code(self._p)
        self._has_codecs = bool(environment.payloads.chain) or self._p.has_named_codecs
        self._framed = (state.inbox_offset, state.inbox_time)
        self._stalled = deque(run for run in state.runs.values() if run.stall is not None)
        self._set_time(clock)
        for run in list(state.runs.values()):
            activities.fail_local_attempts(self._p, run)
        self._settle()

    def advance(self, append_time: int, clock: int, limit: int) -> bool:
        """Move to the time of the next record, firing at most `limit` deadlines on the way.

        Call this until it returns True, and only then `handle` the record.
        """
        state = self.state
        if append_time > state.inbox_time:
            state.inbox_time = append_time
        state.leases.observe(state.inbox_time)
        self._set_time(clock)
        for _ in range(limit):
            deadline, lease = state.deadlines.first(), state.leases.first()
            if deadline is not None and deadline[0] <= state.inbox_time:
                self._fire(*deadline[1])
            elif lease is not None and lease[0] <= state.inbox_time:
                run = state.runs[lease[1][0]]
                step = run.steps[lease[1][1]]
                assert isinstance(step, ActivityStep)
                activities.lease_expired(self._p, run, step)
            else:
                return True
            self._settle()
        return False

    def handle(self, offset: int, data: bytes | None, traceparent: str = "") -> None:
        """Act on one inbox record. No record makes this raise."""
        self.state.inbox_offset = offset
        self._take(data or b"", traceparent=traceparent)
        self._settle()
        self.state.inbox_offset = offset + 1

    def report_local(self, report: commands.Report, clock: int) -> None:
        """Act on news of a local step, which does not pass through the inbox."""
        self._set_time(clock)
        activities.report(self._p, report)
        self._settle()

    def resume_stalled(self, clock: int) -> bool:
        """Try this decider's code on some of the runs that were stalled. Returns if more remain."""
        self._set_time(clock)
        for _ in range(min(_RESUMES_PER_SLICE, len(self._stalled))):
            if not (run := self._stalled.popleft()).closed and run.stall is not None:
                self._code.resume(run)
                self._settle()
        return bool(self._stalled)

    def retry_passing_stalls(self) -> bool:
        """Queue for `resume_stalled` the runs that wait for a key or a blob. Returns if any do."""
        if not self._stalled:
            self._stalled += self._code.passing_stalls.values()
        return bool(self._stalled)

    def next_deadline(self) -> int | None:
        """When the inbox needs a tick, unless something else arrives."""
        deadline, look = self.state.deadlines.first(), self.state.leases.next_look()
        if deadline is None or look is None:
            return deadline[0] if deadline else look
        return min(deadline[0], look)

    @property
    def has_news(self) -> bool:
        """Whether there is a frame to cut."""
        position = (self.state.inbox_offset, self.state.inbox_time)
        return self._p.has_entries or position != self._framed

    def cut_frame(self) -> Frame:
        self._framed = (self.state.inbox_offset, self.state.inbox_time)
        return self._p.cut_frame()

    def close(self) -> None:
        self._code.close()

    def _set_time(self, clock: int) -> None:
        self._p.now = clock if clock > self.state.inbox_time else self.state.inbox_time

    def _take(
        self, data: bytes, *, may_hold: bool = True, relayed: bool = False, traceparent: str = ""
    ) -> None:
        p, command = self._p, None
        try:
            command = inbox.read_command(data)
            if traceparent and type(command) is commands.Start and not command.traceparent:
                command.traceparent = traceparent
            if isinstance(command, commands.TaskReport) and command.run_id in self.state.runs:
                if self._has_codecs:
                    self._admit_report(command, relayed, was_held=not may_hold)
                activities.report(p, command)
            elif isinstance(command, commands.Relayed):
                if relayed:
                    raise Refusal("InvalidCommand", "A relayed command cannot hold another.")
                self._take_relayed(command)
            elif not isinstance(command, commands.Tick):
                if self._has_codecs and not sealing.admit(
                    p, command, relayed=relayed, was_held=not may_hold
                ):
                    return
                inbox.check(command, len(data), p.payloads)
                if p.environment.partition_of(command.workflow_id) == p.number:
                    self._obey(command, may_hold)
                else:
                    p.send(command)
        except Refusal as refusal:
            reject(p, data, command, refusal)

    def _admit_report(self, report: commands.Report, relayed: bool, *, was_held: bool) -> None:
        p = self._p
        try:
            sealing.admit(p, report, relayed=relayed, was_held=was_held)
        except Refusal as refusal:
            # The worker thinks that it has reported, so the step would otherwise wait for ever.
            error = p.payloads.error(refusal.type, str(refusal))
            identity = report.workflow_id, report.run_id, report.step, report.dispatch
            activities.report(p, commands.TaskFailed(*identity, error))
            raise

    def _take_relayed(self, message: commands.Relayed) -> None:
        expected = self.state.taken.get(message.source, 0) + 1
        if message.number == expected:
            self._p.add(MessageTaken(message.source, message.number))
            self._take(message.command, relayed=True)
        elif message.number > expected:
            # The router sends again from its cursor after any failure, so this one will be back.
            raise Refusal(
                "MessageOutOfOrder",
                f"Message {message.number} from {message.source!r} came before {expected}. "
                "It takes effect when the router sends both again.",
            )

    def _obey(self, command: commands.Addressed, may_hold: bool) -> None:
        p = self._p
        if type(command) is commands.Start:
            starts.start(p, command)
        elif isinstance(command, commands.TaskReport):
            activities.report(p, command)
        elif isinstance(command, commands.Answer):
            steps.answer(p, command)
        elif isinstance(command, commands.SettleToken):
            activities.settle_token(p, command)
        elif may_hold and self._is_early(command):
            p.hold(command, until=p.now + HOLD_MS)
        elif isinstance(command, commands.Signal):
            requests.signal(p, command)
        elif isinstance(command, commands.Await):
            waiting.await_(p, command)
        elif isinstance(command, commands.Terminate):
            requests.stop(p, command)
        else:
            self._begin_successor(command.workflow_id)
            if isinstance(command, commands.Cancel):
                requests.stop(p, command)
            elif isinstance(command, commands.Query):
                self._code.query(command)
            elif isinstance(command, commands.Update):
                self._code.update(command)

    def _is_early(self, command: commands.Addressed) -> bool:
        workflow_id = command.workflow_id
        return workflow_id not in self.state.open and not self.state.memory.closed(workflow_id)

    def _begin_successor(self, workflow_id: str) -> None:
        """The moment between two runs of a chain must not show."""
        for _ in range(_ROLLOVERS_PER_COMMAND):
            run = self.state.open.get(workflow_id)
            if run is None or run.begun or not run.options.previous_run_id:
                return
            self._p.record(run, events.RunBegan())
            self._wake()

    def _fire(self, run_id: str, number: int) -> None:
        p = self._p
        if run_id == NO_RUN:
            p.released.append(self.state.tickets[number])
            p.add(Released(number))
            return
        run = self.state.runs[run_id]
        if number == BEGIN:
            p.record(run, events.RunBegan())
        elif number == TIMEOUT:
            message = f"The run did not close within {run.options.timeout_ms / 1000:g} s."
            closing.close(p, run, "timed_out", error=p.payloads.error("RunTimeout", message))
        elif isinstance(step := run.steps[number], ActivityStep):
            activities.deadline_passed(p, run, step)
        else:
            p.record(run, events.TimerFired(number))

    def _settle(self) -> None:
        """Follow up what the last command set off, so that batching never shapes a decision."""
        p = self._p
        while True:
            if p.woken:
                self._wake()
            elif p.released:
                self._take(p.released.popleft().command, may_hold=False)
            elif p.ended:
                run = p.ended.popleft()
                self._code.forget(run)
                if self.state.held:
                    self._start_next_in_queue(run.workflow_id)
            else:
                return

    def _wake(self) -> None:
        woken, self._p.woken = self._p.woken, {}
        for run, inputs in woken.items():
            self._code.wake(run, inputs)

    def _start_next_in_queue(self, workflow_id: str) -> None:
        p = self._p
        while workflow_id not in self.state.open and workflow_id in self.state.held:
            groups = self.state.held[workflow_id]
            if (run_id := next((each for each in groups if each != NO_RUN), None)) is None:
                return
            try:
                starts.start_queued(p, workflow_id, run_id)
            except Refusal as refusal:
                requests.withdraw(p, workflow_id, run_id, refusal)
            else:
                p.released += p.release(workflow_id, run_id)[1:]
