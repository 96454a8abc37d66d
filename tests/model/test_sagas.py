import asyncio
import contextlib

import pytest

from headrace import App, Context, Failure, RunStalledError, Signal
from headrace.testing import Kit
from model.looking import failure

app = App("sagas")
go = Signal[None]("go")
PLOTS = {}


@app.activity
async def act(what: str) -> None:
    if what.endswith("!"):
        raise Failure(f"{what} went wrong")


@app.workflow
async def play(ctx: Context, name: str) -> None:
    await PLOTS[name](ctx)


async def step(ctx, saga, name):
    saga.undo(act, f"-{name.strip('!')}")
    await ctx.call(act, name)


async def perform(kit: Kit, plot):
    PLOTS[plot.__qualname__] = plot
    run = await kit.client.start(play, plot.__qualname__)
    await kit.settle()
    return run


def slow(kit: Kit, what):
    """Make one action go on, cancelled or not, until the second event is set."""
    begun, may_end = asyncio.Event(), asyncio.Event()

    async def fake(given):
        while given == what and not may_end.is_set():
            begun.set()
            with contextlib.suppress(asyncio.CancelledError):
                await may_end.wait()
        await act.function(given)

    kit.mock(act, fake)
    return begun, may_end


async def test_success_undoes_nothing_and_a_failed_step_is_undone_too(kit):
    async def plot(ctx):
        async with ctx.saga() as saga:
            await step(ctx, saga, "kept")
        async with ctx.saga() as saga:
            for name in ("a", "b", "c!", "never"):
                await step(ctx, saga, name)

    assert "c! went wrong" in (await failure(await perform(kit, plot))).error.message
    assert kit.calls(act) == ["kept", "a", "b", "c!", "-c", "-b", "-a"]


async def test_a_bug_undoes_nothing_and_the_fixed_code_goes_on(kit):
    async def plot(ctx):
        async with ctx.saga() as saga:
            await step(ctx, saga, "a")
            await step(ctx, saga, names["next"])

    names = {}
    run = await perform(kit, plot)
    with pytest.raises(RunStalledError, match="KeyError"):
        await run.result()
    names["next"] = "b"
    kit.restart()
    await run.result(wait_out_stalls=True)
    assert kit.calls(act) == ["a", "b"]


async def test_terminate_undoes_nothing(kit):
    async def plot(ctx):
        async with ctx.saga() as saga:
            await step(ctx, saga, "a")
            await ctx.receive(go)

    await (await perform(kit, plot)).terminate()
    await kit.settle()
    assert kit.calls(act) == ["a"]


async def test_a_timeout_around_a_saga_undoes_it(kit):
    async def plot(ctx):
        async with asyncio.timeout(3600), ctx.saga() as saga:
            await step(ctx, saga, "a")
            await ctx.receive(go)

    assert (await failure(await perform(kit, plot))).error.type == "TimeoutError"
    assert kit.calls(act) == ["a", "-a"]


async def test_an_undo_waits_for_the_step_that_a_sibling_cut_short(kit):
    async def plot(ctx):
        async def fail():
            await ctx.receive(go)
            raise Failure("no")

        async with ctx.saga() as saga:
            await asyncio.gather(step(ctx, saga, "a"), fail())

    begun, may_end = slow(kit, "a")
    run = await perform(kit, plot)
    await begun.wait()
    await run.signal(go)
    await kit.settle()
    assert kit.calls(act) == ["a"]
    may_end.set()
    assert (await failure(run)).status == "failed"
    assert kit.calls(act) == ["a", "-a"]


async def test_an_inner_saga_undoes_itself_or_leaves_that_to_the_outer(kit):
    async def plot(ctx):
        async with ctx.saga() as outer:
            await step(ctx, outer, "a")
            async with ctx.saga() as inner:
                await step(ctx, inner, "b")
            with contextlib.suppress(Failure):
                async with ctx.saga() as inner:
                    await step(ctx, inner, "c")
                    raise Failure("only c")
            await step(ctx, outer, "d!")

    await failure(await perform(kit, plot))
    assert kit.calls(act) == ["a", "b", "c", "-c", "d!", "-d", "-b", "-a"]


async def test_a_failing_undo_stops_no_other_and_is_reported(kit):
    async def plot(ctx):
        async with ctx.saga() as saga:
            saga.undo(act, "-a")
            saga.undo(act, "-b!")
            raise Failure("no")

    error = (await failure(await perform(kit, plot))).error
    assert (error.type, "-b! went wrong" in error.message) == ("UndoFailed", True)
    assert kit.calls(act) == ["-b!", "-a"]


async def test_neither_a_cancel_nor_a_restart_interrupts_the_undoing(kit):
    async def plot(ctx):
        async with ctx.saga() as saga:
            await step(ctx, saga, "a")
            await step(ctx, saga, "b!")

    begun, may_end = slow(kit, "-b")
    run = await perform(kit, plot)
    await begun.wait()
    await run.cancel()
    kit.restart()
    may_end.set()
    assert (await failure(run)).status == "cancelled"
    assert kit.calls(act) == ["a", "b!", "-b", "-a"]


async def test_an_undo_is_refused_outside_its_block(kit):
    async def plot(ctx):
        await step(ctx, ctx.saga(), "a")

    with pytest.raises(RunStalledError, match="async with"):
        await (await perform(kit, plot)).result()
    assert kit.calls(act) == []


async def branch(ctx, names, then=None):
    async with ctx.saga() as saga:
        for name in names:
            await step(ctx, saga, name)
        await (then or asyncio.Event().wait)()


async def fail_on_go(ctx, error):
    await ctx.receive(go)
    raise error


async def test_sagas_in_a_task_group_are_all_undone(kit):
    async def plot(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(branch(ctx, "abc"))
            group.create_task(branch(ctx, "x", lambda: fail_on_go(ctx, Failure("no"))))

    run = await perform(kit, plot)
    await run.signal(go)
    await failure(run)
    assert kit.calls(act)[4:] == ["-x", "-c", "-b", "-a"]


@pytest.mark.parametrize("status", ["failed", "cancelled"])
async def test_sagas_under_gather_are_all_undone_before_the_run_closes(kit, status):
    async def plot(ctx):
        failing = branch(ctx, "x", lambda: fail_on_go(ctx, Failure("no")))
        await asyncio.gather(branch(ctx, "abc"), failing)

    run = await perform(kit, plot)
    await (run.signal(go) if status == "failed" else run.cancel())
    assert (await failure(run)).status == status
    assert sorted(kit.calls(act)[4:]) == ["-a", "-b", "-c", "-x"]


async def test_a_failure_in_a_signal_handler_undoes_the_open_saga(kit):
    async def plot(ctx):
        def refuse():
            raise Failure("no")

        ctx.on_signal(go, refuse)
        await branch(ctx, "ab")

    run = await perform(kit, plot)
    await run.signal(go)
    assert (await failure(run)).status == "failed"
    assert kit.calls(act) == ["a", "b", "-b", "-a"]


@pytest.mark.parametrize("in_a_task", [True, False])
async def test_a_bug_elsewhere_in_a_task_group_undoes_nothing(kit, in_a_task):
    async def plot(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(branch(ctx, "a"))
            if in_a_task:
                group.create_task(fail_on_go(ctx, KeyError("bug")))
            else:
                await fail_on_go(ctx, KeyError("bug"))

    run = await perform(kit, plot)
    await run.signal(go)
    with pytest.raises(RunStalledError):
        await run.result()
    assert kit.calls(act) == ["a"]
