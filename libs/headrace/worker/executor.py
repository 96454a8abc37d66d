"""Calling an activity's function: on the event loop, on a thread or in a process."""

import asyncio
import contextvars
import functools
import importlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from headrace.activity import ActivityContext, current
from headrace.app import Middleware
from headrace.definitions import Activity

AnyActivity = Activity[Any, Any]


class Executor:
    def __init__(self, middlewares: Sequence[Middleware], threads: int) -> None:
        self._middlewares = middlewares
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="activity")
        self._processes: ProcessPoolExecutor | None = None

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
        if self._processes is not None:
            for process in list((self._processes._processes or {}).values()):
                process.kill()
            self._processes.shutdown(wait=False)

    def _invoke(self, activity: AnyActivity, arguments: tuple[Any, ...]) -> Awaitable[Any]:
        if activity.is_async:
            result: Awaitable[Any] = activity.function(*arguments)
            return result
        if activity.process:
            return self._in_process(activity, arguments)
        in_context = contextvars.copy_context().run
        return asyncio.get_running_loop().run_in_executor(
            self._threads, in_context, _call_plainly, activity.function, arguments
        )

    async def _in_process(self, activity: AnyActivity, arguments: tuple[Any, ...]) -> Any:
        if self._processes is None:
            # A fork would copy the locks of the Kafka threads in whatever state they are in.
            self._processes = ProcessPoolExecutor(
                mp_context=multiprocessing.get_context("spawn"), initializer=_follow_parent
            )
        pool, function, context = self._processes, activity.function, current.get()
        place = function.__module__, function.__qualname__
        try:
            return await asyncio.get_running_loop().run_in_executor(
                pool, _call_by_name, place, context.portable(), arguments
            )
        except BrokenProcessPool:
            if self._processes is pool:
                self._processes = None
            raise


def _call_plainly(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return function(*arguments)
    except StopIteration as error:  # A future cannot carry it, and would never finish.
        raise RuntimeError("The activity raised StopIteration.") from error


def _call_by_name(
    place: tuple[str, str], context: ActivityContext, arguments: tuple[Any, ...]
) -> Any:
    module, name = place
    found: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    current.set(context)
    return _call_plainly(found.function if isinstance(found, Activity) else found, arguments)


def _follow_parent() -> None:
    """The worker decides when its pool stops, and the pool does not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
