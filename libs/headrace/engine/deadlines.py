"""What is due when."""

import heapq
from collections import OrderedDict

Key = tuple[str, int]
"""A run id and a step number."""

LEASE_MS = 10_000
# While leases are out, the inbox is never quiet for longer than this, unless Kafka is down.
_PULSE_MS = 3_000
_OUTAGE_MS = LEASE_MS // 2


class Deadlines:
    """At most one deadline per key. Ties are broken by key, so order survives a restart."""

    def __init__(self) -> None:
        self._due: dict[Key, int] = {}
        self._heap: list[tuple[int, Key]] = []

    def set(self, key: Key, due: int | None) -> None:
        if due is None:
            self._due.pop(key, None)
        elif self._due.get(key) != due:
            self._due[key] = due
            heapq.heappush(self._heap, (due, key))
            if len(self._heap) > 2 * len(self._due) + 1000:
                self._heap = [(due, key) for key, due in self._due.items()]
                heapq.heapify(self._heap)

    def first(self) -> tuple[int, Key] | None:
        while self._heap:
            due, key = first = self._heap[0]
            if self._due.get(key) == due:
                return first
            heapq.heappop(self._heap)
        return None


class Leases:
    """When each lease runs out. Renewals are not events, so a new epoch starts them all afresh."""

    def __init__(self) -> None:
        self._expiry: OrderedDict[Key, int] = OrderedDict()
        self._none_before = 0
        self._last_time: int | None = None

    def observe(self, inbox_time: int) -> None:
        """Workers cannot renew during an outage, so a gap in the inbox must not count."""
        if self._last_time is None or inbox_time - self._last_time > _OUTAGE_MS:
            self._none_before = inbox_time + LEASE_MS
        self._last_time = inbox_time

    def forgive(self) -> None:
        """Give every lease a fresh period, as after an outage."""
        self._last_time = None

    def renew(self, key: Key) -> None:
        self._expiry[key] = (self._last_time or 0) + LEASE_MS
        self._expiry.move_to_end(key)

    def end(self, key: Key) -> None:
        self._expiry.pop(key, None)

    def first(self) -> tuple[int, Key] | None:
        for key, expiry in self._expiry.items():
            return max(expiry, self._none_before), key
        return None

    def next_look(self) -> int | None:
        first = self.first()
        return first and min(first[0], (self._last_time or 0) + _PULSE_MS)
