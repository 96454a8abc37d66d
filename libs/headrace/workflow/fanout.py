"""Many steps of one kind, at most a window of them open at a time."""

import asyncio
import functools
from collections import deque
from collections.abc import Iterable
from typing import Any, Generic, NamedTuple, Self, TypeVar

from headrace.errors import ActivityError, ChildError
from headrace.workflow.calls import Call

T = TypeVar("T")
DEFAULT_CONCURRENCY = 1000


class Finished(NamedTuple, Generic[T]):
    position: int
    """Of the item in the input."""
    result: T


class FanOut(Generic[T]):
    """Yields results as they finish. An item is taken from the input only when there is room."""

    def __init__(
        self,
        call: Call,
        items: Iterable[Any],
        concurrency: int,
        tolerate: int,
    ) -> None:
        if concurrency < 1 or tolerate < 0:
            raise ValueError("concurrency must be at least 1, and tolerate at least 0.")
        self._call = call
        self._items = enumerate(items)
        self._concurrency, self._tolerance = concurrency, tolerate
        self._open: dict[int, int] = {}
        """The step of each item whose result has not been yielded."""
        self._ended: deque[tuple[int, Any]] = deque()
        self._changed = asyncio.Event()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Finished[T]:
        try:
            self._fill_window()
            while self._open and not self._ended:
                self._changed.clear()
                await self._changed.wait()
                self._fill_window()  # Another task may have taken the result.
            finished = self._take() if self._open else None
        except (Exception, asyncio.CancelledError):
            self.cancel()
            raise
        if finished is None:
            raise StopAsyncIteration
        return finished

    def cancel(self) -> None:
        """Cancel the open steps, and begin no more."""
        self._items = enumerate(())
        steps, self._open = self._open, {}
        self._changed.set()
        for step in steps.values():
            self._call.cancel(step)

    def _fill_window(self) -> None:
        while len(self._open) < self._concurrency and (entry := next(self._items, None)):
            position, item = entry
            self._open[position] = self._call.begin(item, functools.partial(self._end, position))

    def _end(self, position: int, event: Any) -> None:
        self._ended.append((position, event))
        self._changed.set()

    def _take(self) -> Finished[Any]:
        position, event = self._ended.popleft()
        del self._open[position]
        try:
            return Finished(position, self._call.result(event))
        except (ActivityError, ChildError) as error:
            if not self._tolerance:
                raise
            self._tolerance -= 1
            return Finished(position, error)
