"""Children, fan-out, jobs, mitigation and other runs: whatever crosses between partitions."""

import asyncio
import uuid
from dataclasses import dataclass

import pytest

from headrace import (
    ActivityError,
    App,
    ChildError,
    Context,
    Failure,
    Job,
    Mishap,
    RunFailedError,
    Signal,
)
from headrace.engine.ids import derived_id
from model.looking import closed, described, events, failure

app = App("children")
order = Signal[str]("order")


@app.activity(name="square")
async def square_step(number: int) -> int:
    if number < 0:
        raise Failure(f"{number} is negative", type="Negative", details=number)
    return number**2


@app.workflow
async def square(ctx: Context, number: int) -> int:
    if number < 0:
        raise Failure(f"{number} is negative", type="Negative", details=number)
    return number**2


@app.workflow
async def obey(ctx: Context) -> str:
    try:
        if (text := await ctx.receive(order)) == "roll over":
            ctx.continue_as_new(obey)
    except asyncio.CancelledError:
        ctx.publish({"cleaned up": await ctx.call(square_step, 3)})
        raise
    return text


@app.workflow
async def mop_up(ctx: Context, mishap: Mishap) -> Mishap:
    return mishap


@dataclass
class Family:
    child_id: str
    policy: str = "cancel"


@app.workflow(mitigation=mop_up)
async def parent(ctx: Context, family: Family) -> str:
    child = await ctx.start_child(obey, workflow_id=family.child_id, on_parent_close=family.policy)
    ctx.publish(child.run_id)
    match await ctx.receive(order):
        case "fail":
            raise Failure("as ordered")
        case "cancel the child":
            await child.cancel("not needed")
        case "return":
            return "returned"
    try:
        return await child.result()
    except ChildError as error:
        return f"{error.status}: {error.error.message}"


@app.workflow
async def ancestor(ctx: Context, depth: int) -> str:
    workflow_id = ctx.workflow_id + "+"
    if depth:
        return await ctx.child(ancestor, depth - 1, workflow_id=workflow_id)
    return await ctx.child(obey, workflow_id=workflow_id)


@app.workflow
async def delegate(ctx: Context, number: int) -> list:
    try:
        return [await ctx.child(square, number, tags=["small"])]
    except ChildError as error:
        return [error.status, error.error.type, error.error.details]


@app.workflow
async def hasty(ctx: Context) -> str:
    child = asyncio.create_task(ctx.child(obey, workflow_id=ctx.workflow_id + "+"))
    await asyncio.sleep(0)
    child.cancel()
    return await ctx.receive(order)


@app.workflow
async def meddle(ctx: Context, plan: tuple[str, str]) -> str:
    other = ctx.get_handle(plan[0], workflow=obey)
    await (other.signal(order, "hello") if plan[1] == "signal" else getattr(other, plan[1])("why"))
    try:
        return await other.result()
    except RunFailedError as error:
        return f"{error.status}: {error.error.message}"


@dataclass
class Batch:
    numbers: list[int]
    as_children: bool
    tolerate: int = 0


@app.workflow
async def squares(ctx: Context, batch: Batch) -> list[int | str]:
    target = square if batch.as_children else square_step
    results = await ctx.map(target, batch.numbers, concurrency=3, tolerate=batch.tolerate)
    return [r.error.message if isinstance(r, ActivityError | ChildError) else r for r in results]


@dataclass
class Plan:
    parts: int


class Tally(Job[list[int], Plan, str]):
    async def execute(self, numbers: list[int]) -> Plan:
        for number in numbers:
            self.spawn(square, number)
        return Plan(len(numbers))

    async def finalize(self, numbers: list[int], memo: Plan) -> str:
        failed = [(each.position, each.status, each.error.type) for each in self.failed_children]
        return f"{memo.parts} parts of {numbers}, failed: {failed}"


tally = app.job(Tally, tolerate=2)


@pytest.fixture
def key():
    return uuid.uuid4().hex


async def family(client, key, policy="cancel", **options):
    """A parent and its child, both open."""
    run = await client.start(parent, Family(key, policy), **options)
    return run, client.get_handle(key, (await described(run, lambda each: each.state)).state)


async def test_a_childs_result_or_error_reaches_its_parent(client):
    assert await client.execute(delegate, 4) == [16]
    assert await client.execute(delegate, -4) == ["failed", "Negative", -4]


async def test_parent_and_child_name_each_other(client):
    run = await client.start(delegate, 4)
    asked, ended = (each.fields for each in await events(run, "ChildRequested", "ChildClosed"))
    child = await closed(client.get_handle(asked["workflow_id"]))
    assert child.run_id == asked["run_id"] == ended["run_id"]
    assert (child.parent.workflow_id, child.parent.run_id) == (run.workflow_id, run.run_id)
    assert (child.parent.step, child.tags) == (asked["step"], ("small",))


@pytest.mark.parametrize(("stop", "status"), [("cancel", "cancelled"), ("terminate", "terminated")])
async def test_a_stop_cascades_and_only_a_cancel_cleans_up(client, key, stop, status):
    run = await client.start(ancestor, 2, workflow_id=key)
    await described(client.get_handle(key + "+++"))
    await getattr(run, stop)("why")
    line = [await closed(client.get_handle(key + "+" * depth)) for depth in range(4)]
    assert [each.status for each in line] == [status] * 4
    assert line[0].error.message == "why"
    assert line[3].state == ({"cleaned up": 9} if stop == "cancel" else None)


@pytest.mark.parametrize("ending", ["return", "fail"])
@pytest.mark.parametrize(
    ("policy", "status"), [("cancel", "cancelled"), ("terminate", "terminated")]
)
async def test_a_close_policy_follows_the_childs_chain(client, key, ending, policy, status):
    run, child = await family(client, key, policy)
    await child.signal(order, "roll over")
    await run.signal(order, ending)
    error = await failure(child)
    assert (error.status, error.run_id) == (status, f"{child.run_id}.2")


@pytest.mark.parametrize("stop", ["cancel", "terminate"])
async def test_an_abandoned_child_outlives_its_parent(client, key, stop):
    run, child = await family(client, key, "abandon")
    await getattr(run, stop)()
    await closed(run)
    await child.signal(order, "still here")
    assert await child.result() == "still here"


async def test_a_parent_gets_the_result_of_its_childs_last_run(client, key):
    run, child = await family(client, key)
    for text in ("roll over", "roll over", "at last"):
        await child.signal(order, text)
    await run.signal(order, "wait")
    assert await run.result() == "at last"


async def test_cancelling_only_the_child_leaves_the_parent_running(client, key):
    run, child = await family(client, key)
    await child.signal(order, "roll over")
    await run.signal(order, "cancel the child")
    assert await run.result() == "cancelled: not needed"


async def test_a_cancel_never_overtakes_the_childs_start(client, key):
    run = await client.start(hasty, workflow_id=key)
    assert (await closed(client.get_handle(key + "+"))).status == "cancelled"
    await run.signal(order, "unharmed")
    assert await run.result() == "unharmed"


async def test_a_parent_never_stops_the_run_that_took_its_childs_id(client, key):
    run, _ = await family(client, key)
    stranger = await client.start(obey, workflow_id=key, if_open="replace")
    await run.signal(order, "cancel the child")
    assert (await run.result()).startswith("terminated")
    await stranger.signal(order, "unharmed")
    assert await stranger.result() == "unharmed"


async def test_a_child_whose_id_is_taken_fails_its_step(client, key):
    stranger = await client.start(obey, workflow_id=key)
    error = await failure(await client.start(parent, Family(key)))
    assert (error.error.type, "AlreadyRunning" in error.error.message) == ("ChildError", True)
    await stranger.signal(order, "unharmed")
    assert await stranger.result() == "unharmed"


@pytest.mark.parametrize(
    ("action", "outcome"),
    [("signal", "hello"), ("cancel", "cancelled: why"), ("terminate", "terminated: why")],
)
async def test_a_run_can_reach_and_await_any_other(client, key, action, outcome):
    await client.start(obey, workflow_id=key)
    assert await client.execute(meddle, (key, action)) == outcome


@pytest.mark.parametrize("status", ["failed", "terminated"])
async def test_mitigation_is_told_the_reason_and_the_open_children(client, key, status):
    run, child = await family(client, key)
    await (run.signal(order, "fail") if status == "failed" else run.terminate("as ordered"))
    mitigation_id = derived_id(run.workflow_id, run.run_id, "mitigation")
    await described(mitigation := client.get_handle(mitigation_id, workflow=mop_up))
    mishap = await mitigation.result()
    assert (mishap.run_id, mishap.status, mishap.reason.message) == (
        run.run_id,
        status,
        "as ordered",
    )
    assert [(each.workflow_id, each.run_id) for each in mishap.open_children] == [
        (key, child.run_id)
    ]


async def test_a_run_times_out(client):
    error = await failure(await client.start(obey, timeout=0.1))
    assert (error.status, error.error.type) == ("timed_out", "RunTimeout")


@pytest.mark.parametrize("as_children", [False, True])
async def test_map_keeps_order_and_tolerates_only_as_many_failures_as_told(client, as_children):
    assert await client.execute(squares, Batch([], as_children)) == []
    assert await client.execute(squares, Batch([*range(10)], as_children)) == [
        number**2 for number in range(10)
    ]
    assert await client.execute(squares, Batch([1, -2, 3], as_children, 1)) == [
        1,
        "-2 is negative",
        9,
    ]
    with pytest.raises(RunFailedError, match="is negative"):
        await client.execute(squares, Batch([1, -2, -3], as_children, 1))


async def test_a_job_finalizes_after_its_children_with_its_memo_and_their_failures(client):
    run = await client.start(tally, [1, -2, 3])
    assert await run.result() == "3 parts of [1, -2, 3], failed: [(1, 'failed', 'Negative')]"
    history = await events(run, "MemoRecorded", "ChildClosed", "ActivityScheduled")
    assert [each.type for each in history] == [
        "ActivityScheduled",
        "MemoRecorded",
        *["ChildClosed"] * 3,
        "ActivityScheduled",
    ]
    assert history[1].fields["memo"] == {"parts": 3}


async def test_a_job_fails_without_finalizing_when_too_many_children_do(client):
    run = await client.start(tally, [-1, -2, -3])
    assert (await failure(run)).error.type == "ChildError"
    assert len(await events(run, "ActivityScheduled")) == 1
