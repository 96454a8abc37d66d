"""A steady stream of runs, for a test to disturb."""

import asyncio
import itertools
from collections import Counter

from headrace import Client
from headrace_schemas import events
from kafka.drills import added, everything
from kafka.evidence import History, starts, until
from support.cluster import Cluster

LANES = 24


class Load:
    """Runs `everything` in several lanes from entry to exit, and checks each result."""

    def __init__(self, cluster: Cluster) -> None:
        self.paid: dict[str, bool] = {}
        self._cluster, self._client = cluster, Client(settings=cluster.settings)
        self._numbers = itertools.count()
        self._stopping = False

    async def __aenter__(self) -> "Load":
        self._lanes = [asyncio.create_task(self._lane()) for _ in range(LANES)]
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        self._stopping = True
        try:
            if kind is None:
                await until(lambda: all(each.done() for each in self._lanes), "the last runs")
                await asyncio.gather(*self._lanes)
        finally:
            await self.abandon()

    async def abandon(self) -> None:
        for lane in self._lanes:
            lane.cancel()
        await self._client.close()

    async def progress(self) -> None:
        """Wait until more runs have finished than could have been under way."""
        goal = len(self.paid) + 2 * LANES
        await until(
            lambda: (
                len(self.paid) >= goal or [each.result() for each in self._lanes if each.done()]
            ),
            "more runs to finish",
        )

    def check_history(self) -> History:
        history, payments = History(self._cluster), Counter(starts(self._cluster, "pay"))
        assert {each for each in history.events if each.startswith("run-")} == self.paid.keys()
        for workflow_id, paid in self.paid.items():
            assert [each.status for each in history.of(workflow_id, events.RunClosed)] == [
                "completed"
            ]
            assert len(history.of(workflow_id, events.SignalReceived)) == 1
            assert len(history.of(workflow_id, events.TimerFired)) == 1
            assert len(history.of(workflow_id, events.ActivityCompleted)) == 4 + paid
            assert paid <= payments[workflow_id] <= 1
        return history

    async def _lane(self) -> None:
        while not self._stopping:
            number = next(self._numbers)
            run = await self._client.start(everything, number, workflow_id=f"run-{number}")
            await run.signal(added, 7)
            result, self.paid[run.workflow_id] = await run.result()
            assert result == 2 * (2 * number + 1 + 7) + 1
