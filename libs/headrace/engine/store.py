"""Where a partition keeps what is too large or too cold for memory."""

import itertools
from collections.abc import Iterator
from typing import Protocol

import msgspec

from headrace_schemas.events import Event

_SPILL_EVENTS = 512
_SPILL_BYTES = 64 * 2**10
_read_entries = msgspec.msgpack.Decoder(list[tuple[int, Event]]).decode


class Store(Protocol):
    """Scratch space: whatever is in it can be rebuilt from history."""

    def put(self, data: bytes) -> int: ...
    def get(self, key: int) -> bytes: ...
    def delete(self, key: int) -> None: ...


class MemoryStore:
    def __init__(self) -> None:
        self._blobs: dict[int, bytes] = {}
        self._keys = itertools.count()

    def put(self, data: bytes) -> int:
        self._blobs[key := next(self._keys)] = data
        return key

    def get(self, key: int) -> bytes:
        return self._blobs[key]

    def delete(self, key: int) -> None:
        del self._blobs[key]


class Journal:
    """The events of an open run that a replay needs, each with its time."""

    __slots__ = ("_keys", "_store", "_tail", "_tail_bytes")

    def __init__(self, store: Store) -> None:
        self._store = store
        self._keys: list[int] = []
        self._tail: list[tuple[int, Event]] = []
        self._tail_bytes = 0

    def append(self, at: int, event: Event, payload_bytes: int) -> None:
        self._tail.append((at, event))
        self._tail_bytes += payload_bytes
        if len(self._tail) >= _SPILL_EVENTS or self._tail_bytes >= _SPILL_BYTES:
            self._keys.append(self._store.put(msgspec.msgpack.encode(self._tail)))
            self._tail, self._tail_bytes = [], 0

    def __iter__(self) -> Iterator[tuple[int, Event]]:
        if not self._keys:
            return iter(self._tail)
        chunks = (_read_entries(self._store.get(key)) for key in self._keys)
        return itertools.chain(itertools.chain.from_iterable(chunks), self._tail)

    def discard(self) -> None:
        for key in self._keys:
            self._store.delete(key)
