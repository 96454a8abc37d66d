"""What a partition remembers of closed runs and past requests, so that a repeat does nothing."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from headrace.engine.ids import chain_of
from headrace.engine.store import Store
from headrace_schemas.common import Error, Payload, Status

WINDOW_MS = 24 * 3_600_000
MAX_REMEMBERED = 100_000
"""Of closed runs, and again of requests, in each partition."""
MAX_RUNS_PER_ID = 20
_INLINE_BYTES = 1024


class Outcome(msgspec.Struct, gc=False):
    status: Status
    result: Payload | None = None
    error: Error | None = None
    input: Payload | None = None


class ClosedRun(msgspec.Struct, gc=False):
    workflow_id: str
    run_id: str
    workflow: str
    at: int
    outcome: Outcome | int


class Receipt(msgspec.Struct, gc=False):
    run_id: str
    at: int
    outcome: Outcome | int | None = None


class Memory:
    def __init__(self, store: Store, capacity: int = MAX_REMEMBERED) -> None:
        self._store = store
        self._capacity = capacity
        self._by_chain: OrderedDict[str, ClosedRun] = OrderedDict()
        self._by_id: dict[str, list[ClosedRun]] = {}
        self._receipts: OrderedDict[tuple[str, str], Receipt] = OrderedDict()

    def closed(self, workflow_id: str, run_id: str = "") -> ClosedRun | None:
        """The last run of a chain or, without `run_id`, the last with the workflow id."""
        if not run_id:
            return next(self.closed_runs(workflow_id), None)
        found = self._by_chain.get(chain_of(run_id))
        return found if found and found.workflow_id == workflow_id else None

    def knows_chain(self, run_id: str) -> bool:
        return chain_of(run_id) in self._by_chain

    def closed_runs(self, workflow_id: str) -> Iterator[ClosedRun]:
        return reversed(self._by_id.get(workflow_id, ()))

    def receipt(self, workflow_id: str, key: str) -> Receipt | None:
        return self._receipts.get((workflow_id, key))

    def outcome(self, kept: Outcome | int) -> Outcome:
        if isinstance(kept, Outcome):
            return kept
        return msgspec.msgpack.decode(self._store.get(kept), type=Outcome)

    def remember_run(
        self, workflow_id: str, run_id: str, workflow: str, at: int, outcome: Outcome
    ) -> None:
        closed = ClosedRun(workflow_id, run_id, workflow, at, self._keep(outcome))
        self._by_chain[chain_of(run_id)] = closed
        if outcome.status != "rejected":  # A run that never began has not used its id.
            namesakes = self._by_id.setdefault(workflow_id, [])
            namesakes.append(closed)
            del namesakes[:-MAX_RUNS_PER_ID]
        while self._is_over(self._by_chain, at):
            _, oldest = self._by_chain.popitem(last=False)
            namesakes = self._by_id.get(oldest.workflow_id, [])
            if namesakes and namesakes[0] is oldest:
                del namesakes[0]
                if not namesakes:
                    del self._by_id[oldest.workflow_id]
            self._drop(oldest.outcome)

    def remember_request(
        self, workflow_id: str, key: str, run_id: str, at: int, outcome: Outcome | None = None
    ) -> None:
        if not key:
            return
        if earlier := self._receipts.pop((workflow_id, key), None):
            self._drop(earlier.outcome)
        self._receipts[workflow_id, key] = Receipt(run_id, at, outcome and self._keep(outcome))
        while self._is_over(self._receipts, at):
            self._drop(self._receipts.popitem(last=False)[1].outcome)

    def _is_over(self, kept: Mapping[Any, ClosedRun | Receipt], at: int) -> bool:
        return len(kept) > self._capacity or next(iter(kept.values())).at < at - WINDOW_MS

    def _keep(self, outcome: Outcome) -> Outcome | int:
        size = len(outcome.result.data) if outcome.result else 0
        size += len(outcome.input.data) if outcome.input else 0
        if size <= _INLINE_BYTES and outcome.error is None:
            return outcome
        return self._store.put(msgspec.msgpack.encode(outcome))

    def _drop(self, kept: Outcome | int | None) -> None:
        if isinstance(kept, int):
            self._store.delete(kept)
