"""Activities, timers and asyncio in workflows. Activities leave their marks in a folder."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator
from datetime import datetime
from pathlib import Path
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from headrace import (
    ActivityError,
    ActivityRef,
    App,
    CompleteLater,
    Context,
    Failure,
    RejectedError,
    Retry,
    RetryAfter,
    RunFailedError,
    RunStalledError,
    Signal,
    WorkflowRef,
    current_activity,
)

app = App("steps")
go = Signal[None]("go")
QUICKLY = Retry(max_attempts=3, delay=0.01)
resources = []


async def written(path):
    while not (path.exists() and (text := path.read_text())):
        await asyncio.sleep(0.01)
    return text


async def recorded(run, kind):
    while True:
        with contextlib.suppress(RejectedError):
            if kind in [event.type async for event in run.history()]:
                return
        await asyncio.sleep(0.02)


@app.lifespan
async def pool() -> AsyncIterator[None]:
    resources.append("pool")
    yield
    resources.pop()


@app.middleware
async def outer(input, proceed):
    return f"outer({await proceed()})" if input == "wrap" else await proceed()


@app.middleware
async def inner(input, proceed):
    return f"inner({await proceed()})" if input == "wrap" else await proceed()


@app.workflow
async def by_name(ctx: Context, call: dict) -> object:
    """Calls an activity by reference, and returns its result or its error."""
    reference = ActivityRef(call["name"], version=call["version"])
    retry = Retry(**{"max_attempts": 3, "delay": 0.01, **call["retry"]})
    try:
        return await ctx.call(reference, call["input"], retry=retry, **call["options"])
    except ActivityError as error:
        return [error.error.type, error.attempts]


def start(client, activity, input=None, *, version=0, retry=None, **options):
    call = {"name": activity.name, "version": version, "retry": retry or {}, "options": options}
    return client.start(by_name, {**call, "input": input}, workflow_id=uuid4().hex)


async def outcome(*arguments, **keywords):
    return await (await start(*arguments, **keywords)).result()


def execute(client, workflow, *input):
    return client.execute(workflow, *input, workflow_id=uuid4().hex)


@app.activity
async def raising(kind: str) -> None:
    raise {"key": KeyError(), "failure": Failure("no", type="Declined")}[kind]


@pytest.mark.parametrize(
    ("kind", "retry", "expected"),
    [
        ("key", {}, ["KeyError", 3]),
        ("key", {"max_attempts": 1}, ["KeyError", 1]),
        ("key", {"non_retryable": ["LookupError"]}, ["KeyError", 1]),
        ("failure", {}, ["Declined", 1]),
        (7, {}, ["SerializationError", 1]),
    ],
)
async def test_what_is_retried(client, kind, retry, expected):
    assert await outcome(client, raising, kind, retry=retry) == expected


@app.activity
def resumable() -> list:
    attempt = current_activity()
    seen = [*(attempt.last_progress or []), attempt.idempotency_key]
    if attempt.attempt == 3:
        return seen
    attempt.report_progress("overtaken")
    attempt.report_progress(seen)
    raise RetryAfter("busy", 0.02)


async def test_unsent_progress_and_the_key_reach_an_attempt_that_a_hint_brings_forward(client):
    keys = await outcome(client, resumable, retry={"delay": 3600}, total_timeout=600)
    assert keys == [keys[0]] * 3


@app.activity
async def hangs_at_first() -> int:
    if current_activity().attempt == 1:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
    return current_activity().attempt


async def test_the_result_of_an_attempt_that_timed_out_is_ignored(client):
    assert await outcome(client, hangs_at_first, timeout=0.3, retry={"max_attempts": None}) > 1


async def test_the_total_timeout_ends_all_attempts(client):
    assert await outcome(client, hangs_at_first, total_timeout=0.2) == ["TotalTimeout", 1]


async def test_an_unknown_queue_fails_only_its_step(client):
    assert await outcome(client, raising, "key", queue="no such") == ["QueueUnavailable", 1]


@app.activity
async def waits(folder: Path) -> None:
    try:
        (folder / "began").write_text("yes")
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        (folder / "stopped").write_text(str(current_activity().attempt))
        raise


@app.activity
def waits_in_thread(folder: Path) -> None:
    assert threading.current_thread() is not threading.main_thread()
    (folder / "began").write_text("yes")
    if current_activity().cancellation.wait(120):
        (folder / "stopped").write_text(str(current_activity().attempt))


@pytest.mark.parametrize("activity", [waits, waits_in_thread], ids=["async", "threaded"])
async def test_a_silent_activity_learns_of_a_cancel(client, activity, tmp_path):
    run = await start(client, activity, str(tmp_path))
    await written(tmp_path / "began")
    await run.cancel()
    assert await written(tmp_path / "stopped") == "1"
    with pytest.raises(RunFailedError, match="cancelled"):
        await run.result()
    assert await outcome(client, uses_pool, "plain") == "pool"


@app.activity
async def uses_pool(_: str) -> str:
    return resources[-1]


async def test_lifespans_and_middleware_surround_an_attempt(client):
    assert await outcome(client, uses_pool, "wrap") == "outer(inner(pool))"


@app.activity(process=True)
def crunch() -> list[int]:
    if current_activity().attempt == 1:
        os._exit(1)
    return [os.getpid(), current_activity().attempt]


async def test_the_process_pool_outlives_one_of_its_processes(client, monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath)  # For the pool to import this module.
    pid, attempt = await outcome(client, crunch)
    assert pid != os.getpid() and attempt == 2


@app.activity(process=True, retry=Retry(delay=0))
def grind() -> list[object]:
    activity = current_activity()
    if activity.attempt == 1:
        activity.report_progress("half")
        raise OSError
    activity.report_progress("waiting")
    return [activity.last_progress, activity.cancellation.wait(60)]


@app.workflow
async def interrupt_grinding(ctx: Context) -> None:
    grinding = asyncio.create_task(ctx.call(grind))
    await ctx.receive(Signal("stop"))
    grinding.cancel()
    await ctx.receive(Signal("leave"))


async def test_progress_and_a_cancel_cross_to_the_process_pool(client, monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath)
    async with client.subscribe_steps() as steps:
        run = await client.start(interrupt_grinding)
        async for step in steps:
            if step.run_id == run.run_id and step.value == "waiting":
                await run.signal("stop")
            elif step.run_id == run.run_id and step.outcome == "completed":
                break
    assert step.value == ["half", True]


async def test_a_handle_describes_what_it_has_seen(client):
    run = await client.start(interrupt_grinding, delay=3600)
    assert (await run.describe()).status == "running"
    await run.terminate()
    with pytest.raises(RunFailedError):
        await run.result()
    assert [event.type async for event in run.history()] == ["RunStarted", "RunClosed"]


@app.activity(task_token=True)
async def approval(folder: Path) -> bool:
    (folder / str(current_activity().attempt)).write_text(current_activity().task_token)
    raise CompleteLater


async def test_a_token_takes_one_result_of_the_right_type(client, tmp_path):
    run = await start(client, approval, str(tmp_path))
    token = await written(tmp_path / "1")
    with pytest.raises(RejectedError, match="valid bool"):
        await client.complete_task(token, "perhaps")
    with pytest.raises(RejectedError, match="TokenInvalid"):
        await client.complete_task(f"hrWFhY{token[6:]}", True)
    for _ in range(2):
        await client.complete_task(token, True, request_id="once")
    with pytest.raises(RejectedError, match="TokenInvalid"):
        await client.complete_task(token, False)
    assert await run.result() is True


async def test_a_token_fails_its_step_without_a_retry(client, tmp_path):
    run = await start(client, approval, str(tmp_path))
    await client.fail_task(await written(tmp_path / "1"), "no", type="Denied")
    assert await run.result() == ["Denied", 1]


async def test_a_token_times_out_with_its_attempt(client, tmp_path):
    result = await outcome(client, approval, str(tmp_path), timeout=1, retry={"max_attempts": 2})
    assert result == ["AttemptTimeout", 2]
    with pytest.raises(RejectedError, match="TokenInvalid"):
        await client.complete_task(await written(min(tmp_path.iterdir())), True)


@app.activity(local=True, retry=QUICKLY)
def nearby(number: int) -> int:
    if current_activity().attempt == 1:
        raise OSError
    assert current_activity().queue is None
    return number + 1


@app.workflow
async def locally(ctx: Context) -> int:
    return await ctx.call(nearby, await ctx.call(nearby, 0))


async def test_local_steps_are_retried_too(client):
    assert await execute(client, locally) == 2


@app.activity(name="price")
async def price_1() -> int:
    return 1


@app.activity(name="price", version=2)
async def price_2() -> int:
    return 2


@app.workflow(name="quote")
async def quote_1(ctx: Context) -> list[int]:
    return [1, await ctx.call(price_1)]


@app.workflow(name="quote", version=2)
async def quote_2(ctx: Context) -> list[int]:
    return [2, await ctx.call(price_2)]


async def test_versions_live_side_by_side(client):
    assert await execute(client, quote_1) == [1, 1]
    assert await execute(client, WorkflowRef("quote")) == [2, 2]
    assert [await outcome(client, price_1, version=each) for each in (0, 1, 2)] == [2, 1, 2]


@app.activity
async def echo(value: object) -> object:
    return value


@app.workflow
async def concurrency(ctx: Context) -> dict:
    seen, lock, queue, turns = {}, asyncio.Lock(), asyncio.Queue(1), []

    async def guarded(number):
        async with lock:
            turns.append(number)
            await queue.put(await ctx.call(echo, number))
            turns.append(number)

    async with asyncio.TaskGroup() as group:
        for number in range(3):
            group.create_task(guarded(number))
        seen["queue"] = [await queue.get() for _ in range(3)]
    seen["lock"] = turns
    seen["gather"] = await asyncio.gather(asyncio.sleep(0.02, "a"), ctx.call(echo, "b"))
    naps = [asyncio.sleep(number / 100, number) for number in (3, 1, 2)]
    seen["as_completed"] = [await each for each in asyncio.as_completed(naps)]
    tasks = [asyncio.create_task(asyncio.sleep(each, each)) for each in (3600, 0.01)]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    seen["wait"] = [done.pop().result(), pending.pop().cancel()]
    seen["wait_for"] = await asyncio.wait_for(ctx.call(echo, "soon"), 3600)
    before = ctx.now()
    try:
        async with asyncio.timeout(0.05):
            await ctx.sleep(3600)
    except TimeoutError:
        seen["timeout"] = (ctx.now() - before).total_seconds() >= 0.05
    return seen


async def test_asyncio_behaves(client):
    assert await execute(client, concurrency) == {
        "queue": [0, 1, 2],
        "lock": [0, 0, 1, 1, 2, 2],
        "gather": ["a", "b"],
        "as_completed": [1, 2, 3],
        "wait": [0.01, True],
        "wait_for": "soon",
        "timeout": True,
    }


@app.workflow
async def failing_group(ctx: Context) -> None:
    async with asyncio.TaskGroup() as group:
        group.create_task(ctx.call(raising, "failure"))
        group.create_task(ctx.sleep(3600))


async def test_a_failure_in_a_task_group_fails_the_run(client):
    with pytest.raises(RunFailedError, match="Declined"):
        await execute(client, failing_group)


class Ticket(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    at: datetime = Field(default_factory=datetime.now)


@app.workflow
async def stable(ctx: Context, ticket: Ticket) -> list[str]:
    from_step = await ctx.call(ActivityRef[dict, Ticket]("echo"), {})
    values = ticket.id, ticket.at, from_step.id, ctx.uuid(), ctx.random.random(), ctx.now()
    drawn = [str(each) for each in values]
    assert await ctx.call(echo, drawn) == drawn
    return drawn


async def test_generated_values_hold_on_replay_and_differ_between_runs(client):
    one, other = [await execute(client, "stable", {}) for _ in range(2)]
    assert set(one[:5]).isdisjoint(other[:5])


@app.activity
async def measure(text: str) -> int:
    return len(text)


@app.workflow
async def wide(ctx: Context) -> int:
    return sum(await ctx.map(measure, ["x" * 2**20] * 6))


async def test_a_decision_wider_than_a_record_takes_effect_whole(client):
    results = await asyncio.gather(execute(client, wide), execute(client, quote_1))
    assert results == [6 * 2**20, [1, 1]]


@app.workflow
async def reads_the_clock(ctx: Context) -> None:
    await ctx.call(echo, str(datetime.now()))


@app.workflow
async def buggy(ctx: Context) -> None:
    await ctx.sleep(0.01)
    raise KeyError


async def test_a_clock_stalls_the_first_run_and_names_its_line(client):
    line = reads_the_clock.function.__code__.co_firstlineno + 2
    with pytest.raises(RunStalledError, match=rf"test_steps.py:{line} .*ctx.now"):
        await execute(client, reads_the_clock)


async def test_a_bug_stops_only_the_code_of_its_run(client):
    run = await client.start(buggy, workflow_id=uuid4().hex)
    with pytest.raises(RunStalledError, match="KeyError"):
        await run.result()
    await run.signal(go)
    await recorded(run, "SignalReceived")
    await run.terminate()
    with pytest.raises(RunFailedError, match="terminated"):
        await run.result()
