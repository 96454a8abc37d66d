"""Calling an activity's function: on the event loop, on a thread or in a process."""

import asyncio
import contextvars
import functools
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from headrace.activity import current
from headrace.app import Middleware
from headrace.definitions import Activity
from headrace.worker.processes import ProcessPool

AnyActivity = Activity[Any, Any]


class Executor:
    def __init__(self, middlewares: Sequence[Middleware], threads: int) -> None:
        self._middlewares = middlewares
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="activity")
        self._processes = ProcessPool()

    def call(self, activity: AnyActivity, arguments: tuple[Any, ...]) -> Awaitable[Any]:
        if not self._middlewares:
            return self._invoke(activity, arguments)
        proceed: Callable[[], Awaitable[Any]]
        proceed = functools.partial(self._invoke, activity, arguments)
        for middleware in reversed(self._middlewares):
            proceed = functools.partial(middleware, arguments[0] if arguments else None, proceed)
        return proceed()

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        self._processes.close()

    def _invoke(self, activity: AnyActivity, arguments: tuple[Any, ...]) -> Awaitable[Any]:
        if activity.is_async:
            result: Awaitable[Any] = activity.function(*arguments)
            return result
        if activity.process:
            return self._processes.call(activity.function, arguments, current.get())
        in_context = contextvars.copy_context().run
        return asyncio.get_running_loop().run_in_executor(
            self._threads, in_context, _call_plainly, activity.function, arguments
        )


def _call_plainly(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return function(*arguments)
    except StopIteration as error:  # A future cannot carry it, and would never finish.
        raise RuntimeError("The activity raised StopIteration.") from error
