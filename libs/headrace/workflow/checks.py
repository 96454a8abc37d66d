"""Showing on a run's first try what would otherwise break its first replay, weeks later."""

import gc
import random
import sys
from types import FrameType
from typing import Any

from headrace.app import App
from headrace.engine.runs import Run
from headrace.errors import ErrorInfo, SerializationError
from headrace.workflow import frames, matching
from headrace.workflow.execution import Execution
from headrace.workflow.launch import replay
from headrace.workflow.loop import Halt, running_execution

_ALWAYS_CHECKED_EVENTS = 100
_CLOCK, _CHANCE = "use ctx.now()", "use ctx.random or ctx.uuid()"
_IO = "move it into an activity"
_FORBIDDEN = {
    **dict.fromkeys(("time.time", "time.time_ns", "time.monotonic", "time.monotonic_ns"), _CLOCK),
    **dict.fromkeys(("time.perf_counter", "time.perf_counter_ns"), _CLOCK),
    **dict.fromkeys(("datetime.now", "datetime.utcnow", "datetime.today", "date.today"), _CLOCK),
    **dict.fromkeys(("posix.urandom", "Random.random", "Random.getrandbits"), _CHANCE),
    **dict.fromkeys(("io.open", "posix.open", "posix.listdir", "posix.system"), _IO),
    **dict.fromkeys(("posix.stat", "posix.scandir", "posix.mkdir", "posix.unlink"), _IO),
    **dict.fromkeys(("posix.remove", "posix.rename", "posix.replace", "socket.sendto"), _IO),
    **dict.fromkeys(("thread.start_new_thread", "thread.start_joinable_thread"), _IO),
    **dict.fromkeys(("socket.getaddrinfo", "socket.connect", "socket.sendall"), _IO),
    **dict.fromkeys(("posixsubprocess.fork_exec", "sqlite3.connect"), _IO),
    "time.sleep": "use await ctx.sleep(...)",
}
# What these do on a workflow's behalf does not reach its decisions.
_HARMLESS_PACKAGES = frozenset(
    {"logging", "structlog", "loguru", "opentelemetry", "warnings", "traceback", "linecache"}
    | {"importlib", "_frozen_importlib", "zoneinfo"}
    | frames.DEBUGGERS
)
_HARMLESS_MODULES = frozenset({"headrace.values", "headrace.payloads", "headrace.signatures"})
_ADVICE = (
    "The code is not deterministic: it gave another answer when it was run again just now. Look "
    "for a clock, a random value, a global variable or I/O."
)


def double_check(app: App, run: Run, execution: Execution) -> ErrorInfo | None:
    """Replay the run beside its live code. Long runs are checked less often, to stay linear."""
    size = run.seq + len(execution.intents)  # A wide run is long, however few results it has had.
    if size < execution.next_check and execution.ending is None:
        return None
    execution.next_check = size * 2 if size > _ALWAYS_CHECKED_EVENTS else 0
    shadow = Execution(app, run, execution.domain_payloads)
    shadow.is_shadow, shadow.mismatch_advice = True, _ADVICE
    profiler, collecting = sys.getprofile(), gc.isenabled()
    gc.disable()  # What a stranger's finalizer does must not be blamed on the run.
    sys.setprofile(_tripwire)
    try:
        replay(app, run, shadow, 0, [event for event, _ in execution.intents])
    finally:
        sys.setprofile(profiler if callable(profiler) else None)
        if collecting:
            gc.enable()
    if problem := _surplus(app, execution, shadow):
        shadow.stall(ErrorInfo("ReplayMismatch", f"{problem}{shadow.whereabouts()}. {_ADVICE}"))
    shadow.abandon()
    return shadow.fault


def _surplus(app: App, live: Execution, shadow: Execution) -> str | None:
    if shadow.fault is not None:
        return None
    if shadow.intents:
        return f"Only the replay asked for {matching.describe(shadow.intents[0][0])}"
    one, other = live.ending, shadow.ending
    if (one and one.status) != (other and other.status):
        return "The run and its replay did not end alike"
    workflow, payloads = app.workflows.find(live.info.workflow, live.info.version), live.payloads
    if workflow and one and other and one.result and other.result:
        try:
            results = payloads.open(one.result), payloads.open(other.result)
        except SerializationError:
            return None
        if not workflow.signature.output.equal(*results):
            return f"{workflow.name} returned another result on replay"
    return None


def _tripwire(frame: FrameType, event: str, function: Any) -> None:
    if event != "c_call" or (advice := _FORBIDDEN.get(name := _name_of(function))) is None:
        return
    if name.startswith("Random.") and function.__self__ is not random.random.__self__:  # type: ignore[attr-defined]
        return  # A generator with a seed of its own, such as ctx.random.
    if (execution := running_execution()) is None:
        return
    stack = list(frames.workflow_stack(frame))
    if not any(map(_is_harmless, stack)) and (line := frames.user_line(iter(stack))):
        message = f"The code at {line} leads to {name}(), which a replay cannot repeat: {advice}."
        execution.stall(ErrorInfo("NotDeterministic", message))
        raise Halt  # The live code has made the call once already.


def _is_harmless(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__")
    return frames.package_of(frame) in _HARMLESS_PACKAGES or module in _HARMLESS_MODULES


def _name_of(function: Any) -> str:
    name, module = getattr(function, "__qualname__", ""), getattr(function, "__module__", None)
    return f"{module.lstrip('_')}.{name}" if module else name
