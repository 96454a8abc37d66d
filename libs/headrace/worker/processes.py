"""The process pool, for activities that would hold the interpreter's lock."""

import asyncio
import contextlib
import functools
import importlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from typing import Any

from headrace.activity import ActivityContext, current
from headrace.definitions import Activity

_RELAY_SECONDS = 0.1


class ProcessPool:
    """Starts its processes on first use, and again if one of them dies."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    async def call(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], context: ActivityContext
    ) -> Any:
        # A fork would copy the locks of the Kafka threads in whatever state they are in.
        pool = self._pool = self._pool or ProcessPoolExecutor(
            mp_context=multiprocessing.get_context("spawn"), initializer=_follow_parent
        )
        ours, theirs = multiprocessing.Pipe()
        place, told = (function.__module__, function.__qualname__), False
        try:
            result = asyncio.wrap_future(
                pool.submit(_call_by_name, place, arguments, context.portable(), theirs)
            )
            while not result.done():
                await asyncio.wait([result], timeout=_RELAY_SECONDS)
                while ours.poll():
                    context.report_progress_json(ours.recv_bytes())
                if not told and (told := context.cancellation.is_set()):
                    ours.send_bytes(b"")
            return result.result()
        except BrokenProcessPool:
            if self._pool is pool:
                self._pool = None
            raise
        finally:
            ours.close()
            theirs.close()

    def close(self) -> None:
        if self._pool is not None:
            for process in list((self._pool._processes or {}).values()):
                process.kill()
            self._pool.shutdown(wait=False)


def _call_by_name(
    place: tuple[str, str], arguments: tuple[Any, ...], context: ActivityContext, worker: Connection
) -> Any:
    module, name = place
    found: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    current.set(context)
    returned = threading.Event()
    relay = threading.Thread(target=_relay, args=(context, worker, returned))
    relay.start()
    try:
        return (found.function if isinstance(found, Activity) else found)(*arguments)
    except StopIteration as error:  # A future cannot carry it, and would never finish.
        raise RuntimeError("The activity raised StopIteration.") from error
    finally:
        returned.set()
        relay.join()


def _relay(context: ActivityContext, worker: Connection, returned: threading.Event) -> None:
    """Progress goes out to the worker, and its cancel comes in."""
    sent, last = context.latest_progress, False
    with worker, contextlib.suppress(OSError):
        while not last:
            last = returned.wait(_RELAY_SECONDS)
            if (progress := context.latest_progress) is not sent and progress is not None:
                sent = progress
                worker.send_bytes(progress.data)
            if worker.poll():
                context.cancellation.set()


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
