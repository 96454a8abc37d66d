"""The app that these tests deploy. Its processes and the test talk through files in one folder."""

import asyncio
import os
import signal
import time
from pathlib import Path

from pydantic import BaseModel

from headrace import (
    ActivityError,
    App,
    Context,
    Failure,
    Retry,
    RetryAfter,
    Signal,
    current_activity,
)

app = App("drills", queues=["east", "west"])
added = Signal[int]("added")
WHO = os.environ.get("WHO", "anybody")
PROMPTLY = Retry(delay=0.05, max_delay=0.2, max_attempts=100)


def note_start(name: str) -> None:
    with Path(f"{name}.starts").open("a") as file:
        file.write(f"{current_activity().workflow_id}\n")


def is_open(gate: str) -> bool:
    return Path(f"{gate}.open").exists()


@app.activity(retry=PROMPTLY)
async def double(number: int) -> int:
    return 2 * number


@app.activity(retry=PROMPTLY, local=True)
async def increment(number: int) -> int:
    await asyncio.sleep(0.02)  # So that a decider that stops has some in hand.
    return number + 1


@app.activity(retry=Retry(max_attempts=1))
def pay() -> None:
    note_start("pay")


@app.activity(local=True)
async def sign_locally(who: str) -> str:
    note_start(f"signed-by-{who}")
    return who


@app.activity
async def who(_: str) -> str:
    return WHO


@app.activity(queue="east")
def who_in_the_east(_: str) -> str:
    return WHO


@app.activity(retry=PROMPTLY)
async def wait_at(gate: str) -> str:
    note_start(gate)
    while not is_open(gate):
        await asyncio.sleep(0.05)
    return f"{WHO}, attempt {current_activity().attempt}"


@app.activity(retry=PROMPTLY)
def wait_on_a_thread_at(gate: str) -> str:
    note_start(gate)
    while not is_open(gate):
        time.sleep(0.05)
    return f"{WHO}, attempt {current_activity().attempt}"


@app.activity(retry=PROMPTLY, local=True)
def wait_locally_at(gate: str) -> str:
    return wait_on_a_thread_at.function(gate)


@app.activity(retry=PROMPTLY)
async def block_the_loop_at(gate: str) -> str:
    return wait_on_a_thread_at.function(gate)


@app.activity(retry=Retry(max_attempts=2, delay=0.05))
async def raise_badly(how: str) -> str:
    if how == "wait":
        raise RetryAfter("Busy.", "soon")
    raise Failure(KeyError("not text"))


@app.activity
async def reverse(text: str) -> str:
    return text[::-1]


class Step(BaseModel):
    activity: str
    input: str = ""
    queue: str | None = None


@app.workflow
async def one_step(ctx: Context, step: Step) -> str:
    options = {"queue": step.queue} if step.queue else {}
    try:
        return await ctx.call(app.activities.find(step.activity), step.input, **options)
    except ActivityError as failed:
        return f"failed: {failed.error}"


@app.workflow
async def doubled(ctx: Context, number: int) -> int:
    return await ctx.call(double, number)


@app.workflow
async def all_doubled(ctx: Context, count: int) -> int:
    return sum(await ctx.map(double, range(count), concurrency=count, queue="west"))


@app.workflow
async def reversed_thrice(ctx: Context, text: str) -> str:
    first, *others = await asyncio.gather(*(ctx.call(reverse, text) for _ in range(3)))
    assert others == [first, first]
    return first


@app.workflow
async def two_signals(ctx: Context) -> list[int]:
    return [await ctx.receive(added), await ctx.receive(added)]


@app.workflow
async def everything(ctx: Context, number: int) -> tuple[int, bool]:
    """Returns `2 * (2 * number + 1 + signal) + 1`, and whether the payment is known to be made."""
    number = await ctx.call(increment, await ctx.call(double, number))
    await ctx.sleep(0.05)
    number += await ctx.receive(added)
    try:
        await ctx.call(pay)
        paid = True
    except ActivityError:
        paid = False
    return await ctx.call(increment, await ctx.call(double, number)), paid


@app.workflow
async def signed(ctx: Context, freeze: bool) -> str:
    """Not deterministic, on purpose: its history shows which decider's decision counted."""
    if freeze and WHO == "zombie":
        os.kill(os.getpid(), signal.SIGSTOP)
    return await ctx.call(sign_locally, WHO)


@app.workflow
async def buggy(ctx: Context, bug: str) -> int:
    number = await ctx.call(double, 1)
    if WHO != "fixed":
        while bug == "spin":
            pass
        raise KeyError(bug)
    return number + await ctx.receive(added)


if WHO != "outdated":

    @app.activity(retry=Retry(max_attempts=1))
    async def novelty(_: str) -> str:
        return f"{WHO}, attempt {current_activity().attempt}"
