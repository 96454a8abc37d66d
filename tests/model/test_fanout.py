"""`ctx.map`, `ctx.map_unordered` and jobs, where a test must control order and time."""

import itertools

import pytest

from headrace import (
    App,
    ChildError,
    ConfigurationError,
    Context,
    Failure,
    Job,
    RunStalledError,
    current_activity,
)
from model.looking import events, failure

app = App("fanout")


@app.activity
async def echo(number: int) -> int:
    if number == 13:
        raise Failure("unlucky")
    return number


@app.workflow
async def nap(ctx: Context, hours: int) -> int:
    await ctx.sleep(hours * 3600)
    if hours == 13:
        raise Failure("unlucky")
    return hours


@app.workflow
async def endless(ctx: Context) -> None:
    await ctx.map(echo, itertools.count(), concurrency=4)


@app.workflow
async def as_they_finish(ctx: Context, hours: list[int]) -> list[tuple[int, int | None]]:
    naps = ctx.map_unordered(nap, hours, concurrency=3, tolerate=1)
    return [(at, None if isinstance(end, ChildError) else end) async for at, end in naps]


@app.workflow
async def survivor(ctx: Context, hours: list[int]) -> None:
    try:
        await ctx.map(nap, hours, concurrency=3)
    except ChildError:
        await ctx.sleep(1)


@app.workflow
async def first_only(ctx: Context) -> list[int]:
    naps, results = ctx.map_unordered(nap, [5, 1, 7, 9], concurrency=3), []
    async for _, hours in naps:
        results.append(hours)
        naps.cancel()
    return results


@app.workflow
async def misuse(ctx: Context, options: dict[str, int | str]) -> None:
    await ctx.map(nap, [1, 2], **options)


class Plain(Job[int, None, int]):
    async def execute(self, hours: int) -> None:
        self.spawn(nap, hours)

    async def finalize(self, hours: int, memo: None) -> int:
        assert (memo, list(self.failed_children)) == (None, [])
        return hours


class Shaky(Job[None, int, int]):
    async def execute(self, input: None) -> int:
        self.spawn(nap, attempt := current_activity().attempt)
        if attempt == 1:
            raise ConnectionError
        return attempt

    async def finalize(self, input: None, memo: int) -> int:
        return memo


plain, shaky = app.job(Plain), app.job(Shaky)


async def naps(kit):
    await kit.settle()
    return [each.status async for each in kit.client.index.runs(workflow="nap")]


async def test_input_is_lazy_and_the_window_is_kept_full(client):
    run = await client.start(endless)
    assert "unlucky" in (await failure(run)).error.message
    steps = await events(run, "ActivityScheduled", "ActivityCompleted")
    changes = [1 if each.type == "ActivityScheduled" else -1 for each in steps]
    assert max(itertools.accumulate(changes)) == 4
    assert 14 <= changes.count(1) <= 20


async def test_results_come_as_they_finish(client):
    assert await client.execute(as_they_finish, [20, 13, 2, 1]) == [
        (2, 2),
        (3, 1),
        (1, None),
        (0, 20),
    ]


async def test_the_first_failure_cancels_the_rest_and_starts_no_more(kit):
    await kit.client.execute(survivor, [50, 13, 60, 70])
    assert sorted(await naps(kit)) == ["cancelled", "cancelled", "failed"]


async def test_a_cancel_reaches_the_open_steps_and_starts_no_more(kit):
    await (await kit.client.start(survivor, [1, 2, 3, 4])).cancel()
    assert await naps(kit) == ["cancelled"] * 3


async def test_the_code_can_give_up_on_the_rest(kit):
    assert await kit.client.execute(first_only) == [1]
    assert sorted(await naps(kit)) == ["cancelled", "cancelled", "completed"]


@pytest.mark.parametrize("options", [{"concurrency": 0}, {"tolerate": -1}, {"workflow_id": "all"}])
async def test_a_bad_option_is_named_before_any_child_starts(kit, options):
    with pytest.raises(RunStalledError, match=next(iter(options))):
        await kit.client.execute(misuse, options)
    assert await naps(kit) == []


async def test_a_job_without_a_memo_writes_none(client):
    run = await client.start(plain, 2)
    assert (await run.result(), await events(run, "MemoRecorded")) == (2, [])


async def test_by_default_one_failed_child_fails_the_job(client):
    run = await client.start(plain, 13)
    assert "unlucky" in (await failure(run)).error.message
    assert len(await events(run, "ActivityScheduled")) == 1


async def test_a_memo_survives_a_restart_and_a_failed_attempt_spawns_nothing(kit):
    run = await kit.client.start(shaky)
    await kit.advance(60)
    assert await naps(kit) == ["running"]
    kit.restart()
    assert await run.result() == 2
    assert [each.fields["memo"] for each in await events(run, "MemoRecorded")] == [2]


@pytest.mark.parametrize("options", [{"concurrency": 0}, {"tolerate": -1}])
def test_a_bad_job_option_shows_at_import(options):
    with pytest.raises(ConfigurationError, match="at least"):
        App("other").job(Plain, **options)
