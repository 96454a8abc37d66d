"""What people write by accident, and orders of events that few think of."""

import asyncio
import sys
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import AfterValidator

from headrace import (
    ActivityRef,
    App,
    Context,
    Failure,
    Query,
    RejectedError,
    Retry,
    RunFailedError,
    RunStalledError,
    Signal,
    Update,
    UpdateError,
)
from headrace.testing import Kit

app = App("mistakes")
add, remove, done = Signal[str]("add"), Signal[str]("remove"), Signal[None]("done")
ask, change = Query[None, int]("ask"), Update[int, int]("change")
BUGS: set[str] = set()


class Text(str):
    """As numpy's and markupsafe's are."""


@dataclass
class Declined(Failure):
    code: int


def decline(*_):
    raise Declined(51)


@app.activity
async def echo(value: int) -> int:
    return value


@app.activity
async def charge() -> None:
    decline()


@app.workflow
async def leaf(ctx: Context) -> None:
    pass


@app.workflow(mitigation=Text("leaf"))
async def odd_names(ctx: Context) -> int:
    ctx.patched(Text("patch"))
    await ctx.child(leaf, workflow_id="leaf", on_parent_close=Text("abandon"), tags=[Text("tag")])
    await ctx.get_handle("leaf", run_id=None).result()
    named = ActivityRef(Text("echo"), queue=Text("default"))
    await ctx.call(named, 1, retry=Retry(non_retryable=[Text("Busy")]))
    return sum(await ctx.map(echo, [1] * 300))  # Enough for the journal to be written out.


async def test_a_subclass_of_str_or_no_run_id_is_recorded_like_any_other():
    async with Kit(app) as kit:
        assert await kit.client.execute(odd_names) == 300


async def never() -> bool:
    return False


async def leave_a_saga_open(ctx):
    async def steps():
        async with ctx.saga():
            yield

    await anext(unfinished := steps())
    raise Failure(f"{unfinished.__name__} is left suspended.")


MISTAKES = {
    "SagaLeftOpen": leave_a_saga_open,
    "error type": lambda ctx: ctx.call(echo, 1, retry=Retry(non_retryable=["\ud800"])),
    "cannot wait": lambda ctx: ctx.wait_until(never),
    "Pass Signal": lambda ctx: ctx.receive("done"),
}


@app.workflow
async def mistaken(ctx: Context, mistake: str) -> None:
    await MISTAKES[mistake](ctx)


@pytest.mark.parametrize("mistake", MISTAKES)
async def test_a_mistake_stalls_its_run_and_is_named(client, mistake):
    with pytest.raises(RunStalledError, match=mistake):
        await client.execute(mistaken, mistake)


@app.workflow
async def declining(ctx: Context, in_activity: bool) -> None:
    ctx.on_query(ask, decline)
    await ctx.receive(done)
    await ctx.call(charge) if in_activity else decline()


@pytest.mark.parametrize("in_activity", [False, True])
async def test_a_failure_may_be_a_dataclass(client, in_activity):
    run = await client.start(declining, in_activity)
    with pytest.raises(RejectedError, match="Declined: 51"):
        await run.query(ask)
    await run.signal(done)
    with pytest.raises(RunFailedError, match="Declined: 51"):
        await run.result()


@app.workflow
async def basket(ctx: Context, rollovers: int) -> list[str]:
    if rollovers:
        await ctx.sleep(60)
        ctx.continue_as_new(basket, rollovers - 1)
    seen = []
    ctx.on_signal(add, lambda item: seen.append(f"+{item}"))
    ctx.on_signal(remove, lambda item: seen.append(f"-{item}"))
    await ctx.receive(done)
    return seen


@pytest.mark.parametrize(("rollovers", "delay"), [(0, 0), (0, 60), (1, 0)])
async def test_signals_that_piled_up_are_handled_in_the_order_sent(client, rollovers, delay):
    run = await client.start(basket, rollovers, delay=delay)
    for signal, item in (remove, "jam"), (add, "tea"), (remove, "tea"), (add, "tea"):
        await run.signal(signal, item)
    await run.signal(done)
    assert await run.result() == ["-jam", "+tea", "-tea", "+tea"]


@app.workflow
async def shared_wait(ctx: Context) -> None:
    shipping = asyncio.create_task(ctx.receive(done))
    ctx.on_update(change, lambda _: shipping)
    ctx.on_signal(add, lambda _: shipping)
    try:
        await shipping
    finally:
        await ctx.call(echo, 1)
        await ctx.call(echo, 2)


async def test_a_cancel_that_reaches_a_handler_does_not_cut_the_clean_up_short(kit, client):
    run = await client.start(shared_wait)
    update = asyncio.create_task(run.update(change, 1))
    await run.signal(add, "tea")
    await kit.settle()
    await run.cancel()
    with pytest.raises(UpdateError, match="Cancelled"):
        await update
    with pytest.raises(RunFailedError, match="cancelled"):
        await run.result()
    assert kit.calls(echo) == [1, 2]


@app.workflow
async def counter(ctx: Context) -> None:
    def double(value: int) -> int:
        return value // 0 if BUGS else value * 2

    ctx.on_update(change, double, validator=lambda value: value > 0)
    await ctx.receive(done)


async def test_a_validator_that_returns_false_rejects(client):
    run = await client.start(counter)
    with pytest.raises(RejectedError, match="returned False"):
        await run.update(change, -1)
    assert await run.update(change, 1) == 2


async def test_the_caller_of_an_update_hears_of_a_stall_and_later_gets_the_result(kit, client):
    run = await client.start(counter)
    BUGS.add("double")
    try:
        for _ in range(2):
            with pytest.raises(RunStalledError, match="ZeroDivisionError"):
                await run.update(change, 4, request_id="once")
    finally:
        BUGS.clear()
    kit.restart()
    assert await run.update(change, 4, request_id="once") == 8


@app.workflow
async def two_readers(ctx: Context) -> list[int]:
    results = ctx.map_unordered(echo, range(9), concurrency=2)

    async def read() -> list[int]:
        return [result async for _, result in results]

    first, second = await asyncio.gather(read(), read())
    return sorted(first + second)


async def test_tasks_can_share_a_fan_out(client):
    assert await client.execute(two_readers) == list(range(9))


@app.workflow
async def crowd(ctx: Context, size: int) -> int:
    tests, released = 0, False

    def stays() -> bool:
        nonlocal tests
        tests += 1
        return False

    staying = [asyncio.create_task(ctx.wait_until(stays)) for _ in range(size)]
    leaving = [asyncio.create_task(ctx.wait_until(lambda: released)) for _ in range(size)]
    await ctx.sleep(1)
    released = True
    await asyncio.gather(*leaving)
    return tests // len(staying)


async def test_waking_many_conditions_tests_each_of_the_others_only_a_few_times(client):
    assert await client.execute(crowd, 200) <= 4


def cancel(_):
    raise asyncio.CancelledError


@app.workflow
async def picky(
    ctx: Context,
    value: Annotated[int, AfterValidator(sys.exit)] | Annotated[list, AfterValidator(cancel)],
) -> None:
    pass


@pytest.mark.parametrize("value", [1, []])
async def test_a_validator_that_exits_only_rejects_its_start(client, value):
    with pytest.raises(RejectedError, match="its validator raised"):
        await client.start("picky", value)


def spin(value):
    while value:
        pass
    return value


@app.workflow
async def slow_to_accept(ctx: Context, value: Annotated[int, AfterValidator(spin)]) -> int:
    return value


async def test_a_validator_that_never_returns_only_rejects_its_start():
    async with Kit(app, block_limit=0.5) as kit:
        with pytest.raises(RejectedError, match="stopped after"):
            await kit.client.start("slow_to_accept", 1)
        assert await kit.client.execute("slow_to_accept", 0) == 0


@app.workflow
async def exits_like_a_generator(ctx: Context) -> None:
    raise GeneratorExit


async def test_any_exception_stalls_instead_of_hanging(client):
    with pytest.raises(RunStalledError, match="GeneratorExit"):
        await client.execute(exits_like_a_generator)


class Unreadable(dict):
    def values(self):
        raise RuntimeError("no")


@app.workflow
async def obscure(ctx: Context) -> None:
    raise Failure("Declined.", details=Unreadable(key=object()))


async def test_details_that_cannot_be_read_are_left_out(client):
    with pytest.raises(RunFailedError) as raised:
        await client.execute(obscure)
    assert raised.value.error.details == "(left out: no)"


@app.workflow
async def many_sagas(ctx: Context, size: int) -> None:
    async def fail_with_a_step_open() -> None:
        async with ctx.saga() as saga:
            saga.undo(echo, 0)
            await asyncio.gather(ctx.call(echo, 1), failing())

    async def failing() -> None:
        raise Failure("no")

    await asyncio.gather(*(fail_with_a_step_open() for _ in range(size)), return_exceptions=True)


async def test_the_work_of_undoing_many_sagas_grows_linearly():
    async def calls_made(size: int) -> int:
        calls = 0

        def count(frame, *_):
            nonlocal calls
            calls += frame.f_globals.get("__name__", "").startswith("headrace.workflow")

        async with Kit(app, check_replays=False) as kit:
            sys.setprofile(count)
            try:
                await kit.client.execute(many_sagas, size)
            finally:
                sys.setprofile(None)
            assert kit.calls(echo).count(0) == size
        return calls

    assert await calls_made(200) < 4.5 * await calls_made(50)


BEGINNINGS: list[str] = []


@app.workflow
async def wide(ctx: Context) -> None:
    BEGINNINGS.append(ctx.run_id)
    await ctx.map(echo, range(500))


async def test_a_wide_run_is_not_checked_again_for_each_of_its_first_results():
    async with Kit(app) as kit:
        await kit.client.execute(wide)
    assert len(BEGINNINGS) <= 4
