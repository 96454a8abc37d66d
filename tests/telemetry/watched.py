"""An app with every kind of span, and ways to hold a loop still."""

import asyncio
import logging
import os
import signal

from headrace import ActivityRef, App, Context, Failure, Mishap, Retry, Signal, current_activity

app = App("watched", queues=["unserved"])
go = Signal[bool]("go")
log = logging.getLogger("watched")


def own_span(name):
    from opentelemetry import trace

    trace.get_tracer("watched").start_span(name).end()


@app.activity(retry=Retry(max_attempts=2, delay=0.01))
def flaky(text: str) -> str:
    own_span("in a thread")
    log.info("from the activity")
    if current_activity().attempt == 1:
        raise ValueError(text)
    return text


@app.activity(local=True)
async def nearby(text: str) -> str:
    own_span("in the decider")
    return text


@app.activity
async def echo(text: str) -> str:
    return text


@app.workflow
async def rounds(ctx: Context, left: int) -> None:
    if left:
        ctx.continue_as_new(rounds, left - 1)


@app.workflow
async def tour(ctx: Context, text: str) -> None:
    ctx.log.info("from the workflow")
    await ctx.call(flaky, text)
    await ctx.call(nearby, text)
    await ctx.sleep(0.01)
    await ctx.child(rounds, 1)


@app.workflow
async def short(ctx: Context, text: str) -> str:
    return await ctx.call(echo, text)


@app.workflow
async def patient(ctx: Context, text: str) -> None:
    await ctx.call(echo, text)
    await ctx.receive(go)
    await ctx.call(echo, text)


@app.workflow
async def mop_up(ctx: Context, mishap: Mishap) -> None:
    pass


@app.workflow(mitigation=mop_up)
async def doomed(ctx: Context, text: str) -> None:
    raise Failure(text)


@app.workflow
async def buggy(ctx: Context, text: str) -> None:
    raise KeyError(text)


@app.workflow
async def stranded(ctx: Context) -> None:
    await ctx.call(ActivityRef("elsewhere"), None, queue="unserved")


def block(fifo):
    """Until somebody opens the other end. No signal interrupts it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    os.close(os.open(fifo, os.O_RDONLY))
    signal.pthread_sigmask(signal.SIG_SETMASK, before)


@app.activity
async def hog(fifo: str) -> None:
    log.info("hogging")
    block(fifo)


@app.activity
async def leave_a_trap(fifo: str) -> None:
    asyncio.get_running_loop().call_later(0.01, block, fifo)


@app.activity
def linger(fifo: str) -> None:
    log.info("lingering")
    block(fifo)


@app.workflow
async def hold(ctx: Context, what: list[str]) -> None:
    how, fifo = what
    if how == "decider":
        block(fifo)
    else:
        await ctx.call({"hog": hog, "trap": leave_a_trap, "linger": linger}[how], fifo)


async def attempt_after(seconds):
    await asyncio.sleep(seconds)
    return current_activity().attempt


@app.activity
async def remote(seconds: float) -> int:
    return await attempt_after(seconds)


@app.activity(retry=Retry(max_attempts=1))
async def once(seconds: float) -> int:
    return await attempt_after(seconds)


@app.activity(local=True)
async def local(seconds: float) -> int:
    return await attempt_after(seconds)


@app.workflow
async def load(ctx: Context, seconds: float) -> list[int]:
    return [await ctx.call(each, seconds) for each in (remote, once, local)]
