"""Passing work to a thread that also has deadlines to keep."""

import contextlib
import threading
from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")


class Mailbox(Generic[T]):
    """Any thread may put, and one takes.

    Not a `queue.SimpleQueue`: on Python 3.11 its `get` waits for ever if the timeout runs out
    while it is handling a signal or waiting for the interpreter lock.
    """

    def __init__(self) -> None:
        self._items: deque[T] = deque()
        self._silence = threading.Lock()

    def put(self, item: T) -> None:
        self._items.append(item)
        if self._silence.locked():
            with contextlib.suppress(RuntimeError):  # Another thread was quicker.
                self._silence.release()

    def take(self, seconds: float) -> list[T]:
        """All that has arrived. Waits at most `seconds` for the first."""
        self._silence.acquire(timeout=0 if self._items else seconds)
        return [self._items.popleft() for _ in range(len(self._items))]
