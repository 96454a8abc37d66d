"""Where asyncio must act otherwise inside a workflow. Outside one, these change nothing.

They are applied on import, so that `from asyncio import as_completed` in an app finds them.
"""

import asyncio
import functools
import sys
from collections.abc import Iterable
from typing import Any

from headrace.workflow.loop import running_execution

_TaskGroup: Any = asyncio.TaskGroup
_as_completed = asyncio.as_completed
_exit_group, _on_task_done = _TaskGroup.__aexit__, _TaskGroup._on_task_done


@functools.wraps(_as_completed)
def _ordered_as_completed(fs: Iterable[Any], **keywords: Any) -> Any:
    """asyncio starts coroutines in the order of their addresses. In a workflow, use the list's."""
    if running_execution() is not None:
        fs = [asyncio.ensure_future(each) for each in dict.fromkeys(fs)]
    return _as_completed(fs, **keywords)


def _note_bug(group: asyncio.TaskGroup, error: BaseException | None) -> None:
    """A group cancels its tasks whatever the exception, and a saga must know if it was a bug."""
    execution = running_execution()
    if execution and isinstance(error, Exception) and not execution.is_deliberate(error):
        execution.group_bugs.setdefault(group, error)


def _on_task_done_in_a_workflow(group: Any, task: asyncio.Task[Any]) -> None:
    _note_bug(group, None if task.cancelled() else task.exception())
    had_cancelled = group._parent_cancel_requested
    _on_task_done(group, task)
    cancelled_now = group._parent_cancel_requested and not had_cancelled
    if cancelled_now and group._exiting and running_execution() is not None:
        # Python 3.11 never takes back a cancel that a group makes while it exits. A timeout around
        # the group would then raise CancelledError, which stalls the run for good.
        group._parent_cancel_requested = False
        group._parent_task.uncancel()


async def _exit_group_in_a_workflow(group: asyncio.TaskGroup, *raised: Any) -> Any:
    if (execution := running_execution()) is None:
        return await _exit_group(group, *raised)
    _note_bug(group, raised[1])
    was_cancelled = execution.cancel_requested
    try:
        return await _exit_group(group, *raised)
    except BaseExceptionGroup:
        # Before Python 3.13, a group that is already failing swallows a cancel from outside.
        missed = sys.version_info < (3, 13) and execution.cancel_requested and not was_cancelled
        if missed and (task := asyncio.current_task()) and task.cancelling():
            task.uncancel()
            task.cancel()
        raise
    finally:
        execution.group_bugs.pop(group, None)


asyncio.as_completed = asyncio.tasks.as_completed = _ordered_as_completed
_TaskGroup.__aexit__ = _exit_group_in_a_workflow
_TaskGroup._on_task_done = _on_task_done_in_a_workflow
