"""Runs and steps as things that begin and end, read from one partition's frames. No I/O."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace_schemas import events
from headrace_schemas.common import Error, RunInfo
from headrace_schemas.history import Decision, Frame
from headrace_schemas.outputs import DeadLetter

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Step:
    number: int
    kind: str
    name: str
    began_at: int
    queue: str = ""
    attempt: int = 0


@dataclass(slots=True)
class Run:
    workflow_id: str
    run_id: str
    info: RunInfo
    began_at: int
    steps: dict[int, Step] = field(default_factory=dict)


class Listener:
    """Hears of each thing once. It gets no payload, and of an error only the type."""

    def run_started(self, run: Run) -> None: ...
    def run_closed(self, run: Run, at: int, status: str, error_type: str) -> None: ...
    def step_ended(self, run: Run, step: Step, at: int, outcome: str, error_type: str) -> None: ...
    def attempt_failed(self, step: Step) -> None: ...
    def command_rejected(self) -> None: ...
    def taken_over(self) -> None: ...


class Timeline:
    """For one epoch. Only the epoch that wrote a frame tells of it, so nothing is told twice."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self.open: dict[str, int] = {}
        self.stalled: dict[str, int] = {}
        """Counts of runs, by workflow."""
        self._runs: dict[str, Run] = {}
        self._stalled_ids: set[str] = set()
        self._has_failed = False
        self._waiting_listeners = listeners
        self._listeners: Sequence[Listener] = ()

    def go_live(self, *, taken_over: bool) -> None:
        """The frames so far were restored. Those that follow are new, and confirmed."""
        self._listeners = self._waiting_listeners
        for listener in self._listeners if taken_over else ():
            listener.taken_over()

    def read(self, frame: Frame) -> None:
        for entry in frame.entries:
            try:
                if type(entry) is Decision:
                    for event in entry.events:
                        self._read_event(entry, event)
                elif type(entry) is DeadLetter:
                    for listener in self._listeners:
                        listener.command_rejected()
            except Exception:  # A sampler or a reader is a plug-in, and must not stop any run.
                if not self._has_failed:
                    log.exception("Some spans or metrics are missing, because of this error.")
                self._has_failed = True

    def _read_event(self, decision: Decision, event: Any) -> None:
        kind, at = type(event), decision.at
        if kind is events.RunStarted:
            self._start(Run(decision.workflow_id, decision.run_id, event.run, at))
            return
        run = self._runs[decision.run_id]
        if kind is events.ActivityScheduled:
            run.steps[event.step] = Step(event.step, "activity", event.activity, at, event.queue)
        elif kind is events.ActivityCompleted:
            run.steps[event.step].attempt = event.attempt
            self._end(run, event.step, at, "completed")
        elif kind is events.RunClosed:
            self._close(run, at, event)
        elif kind is events.AttemptFailed and event.counted:
            self._fail_attempt(run.steps[event.step], event.attempt)
        elif kind is events.ActivityFailed:
            step = run.steps[event.step]
            if event.error.type == "Cancelled":
                self._end(run, event.step, at, "cancelled")
                return
            if event.attempt > step.attempt:  # A step can also time out between attempts.
                self._fail_attempt(step, event.attempt)
            self._end(run, event.step, at, "failed", event.error)
        elif kind is events.TimerStarted:
            run.steps[event.step] = Step(event.step, "timer", "", at)
        elif kind is events.ChildRequested:
            run.steps[event.step] = Step(event.step, "child", event.workflow, at)
        elif kind is events.RequestSent:
            run.steps[event.step] = Step(event.step, event.kind, "", at)
        elif kind is events.TimerFired:
            self._end(run, event.step, at, "completed")
        elif kind is events.ChildClosed or kind is events.RequestAnswered:
            self._end(run, event.step, at, "failed" if event.error else "completed", event.error)
        elif kind is events.StepCancelled:
            # An activity or a child that is cancelled still reports its end.
            if (found := run.steps.get(event.step)) and found.kind not in ("activity", "child"):
                self._end(run, event.step, at, "cancelled")
        elif kind is events.RunStalled or kind is events.RunResumed:
            self._set_stalled(run, kind is events.RunStalled)

    def _start(self, run: Run) -> None:
        self._runs[run.run_id] = run
        self.open[run.info.workflow] = self.open.get(run.info.workflow, 0) + 1
        for listener in self._listeners:
            listener.run_started(run)

    def _close(self, run: Run, at: int, event: events.RunClosed) -> None:
        for number in list(run.steps):
            self._end(run, number, at, "abandoned")
        self._set_stalled(run, False)
        del self._runs[run.run_id]
        self.open[run.info.workflow] -= 1
        for listener in self._listeners:
            listener.run_closed(run, at, event.status, event.error.type if event.error else "")

    def _end(
        self, run: Run, number: int, at: int, outcome: str, error: Error | None = None
    ) -> None:
        step = run.steps.pop(number)
        for listener in self._listeners:
            listener.step_ended(run, step, at, outcome, error.type if error else "")

    def _fail_attempt(self, step: Step, attempt: int) -> None:
        step.attempt = attempt
        for listener in self._listeners:
            listener.attempt_failed(step)

    def _set_stalled(self, run: Run, stalled: bool) -> None:
        if stalled != (run.run_id in self._stalled_ids):
            self._stalled_ids ^= {run.run_id}
            workflow = run.info.workflow
            self.stalled[workflow] = self.stalled.get(workflow, 0) + (1 if stalled else -1)
