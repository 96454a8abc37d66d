"""Finding the user's line in a stack, so that a stall can point at it."""

import sys
import sysconfig
from collections.abc import Iterator
from types import FrameType
from typing import Any

DEBUGGERS = frozenset({"pdb", "bdb", "pydevd", "_pydevd_bundle", "debugpy"})
_LIBRARIES = sysconfig.get_path("purelib")


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def workflow_stack(frame: FrameType | None) -> Iterator[FrameType]:
    """From `frame` outwards, as far as the workflow loop."""
    while frame is not None and frame.f_code.co_qualname != "WorkflowLoop.enter":
        yield frame
        frame = frame.f_back


def suspended_stack(coro: Any) -> Iterator[FrameType]:
    """Where a coroutine waits, innermost first."""
    frames: list[FrameType] = []
    while (frame := getattr(coro, "cr_frame", None)) is not None:
        frames.append(frame)
        coro = coro.cr_await
    return reversed(frames)


def user_line(stack: Iterator[FrameType]) -> str | None:
    foreign = (*sys.stdlib_module_names, "headrace")
    frames = [each for each in stack if package_of(each) not in foreign]
    # An app may itself be installed among the libraries, and then its frame is the outermost.
    own = [each for each in frames if not each.f_code.co_filename.startswith(_LIBRARIES)]
    if not frames:
        return None
    frame = own[0] if own else frames[-1]
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
