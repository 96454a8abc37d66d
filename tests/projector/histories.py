"""Histories written by hand, so that the projector can be tested without a decider."""

import json

from headrace.payloads import Payloads
from headrace_schemas import events
from headrace_schemas.common import Payload, RunInfo
from headrace_schemas.history import Decision, Frame
from headrace_schemas.outputs import DeadLetter

NOON = 1_767_268_800_000  # 2026-01-01T12:00:00Z
PAYLOADS = Payloads()
ODD_IDS = ["a/b", "..", ".", "/", "50%", "%2F", "a?b=c&d#e", " ", "a+b", "訂單-é-🙂", "x" * 255]


def value(plain) -> Payload:
    return Payload(json.dumps(plain).encode())


def frame(*entries) -> Frame:
    return Frame(0, NOON, list(entries))


class Run:
    """Each method returns the run's next entry."""

    def __init__(self, workflow_id, run_id=None, *, workflow="checkout", at=NOON, **info):
        self.workflow_id, self.run_id = workflow_id, run_id or f"run-of-{workflow_id}"
        self.info = RunInfo(workflow, 1, **info)
        self.at = at
        self.events = 0

    def then(self, *happened) -> Decision:
        decision = Decision(self.workflow_id, self.run_id, self.events + 1, self.at, list(happened))
        self.events += len(happened)
        return decision

    def start(self, input=None, **options) -> Decision:
        chosen = events.RunOptions(**options) if options else None
        return self.then(events.RunStarted(self.info, value(input), options=chosen))

    def call(self, step, activity="charge", queue="default") -> Decision:
        return self.then(events.ActivityScheduled(step, activity, 1, queue, value(step)))

    def finish(self, step, result=None) -> Decision:
        return self.then(events.ActivityCompleted(step, "charge", 1, value(result)))

    def complete(self, result=None) -> Decision:
        return self.close("completed", result=value(result))

    def close(self, status, **fields) -> Decision:
        return self.then(events.RunClosed(self.info, status, **fields))

    def whole(self, result=None) -> list[Decision]:
        return [self.start(), self.call(1), self.finish(1), self.complete(result)]

    def reject(self, reason="not an order") -> DeadLetter:
        error = PAYLOADS.error("InvalidInput", reason)
        return DeadLetter(
            0, 0, self.at, self.workflow_id, error, value(""), run_id=self.run_id, run=self.info
        )
