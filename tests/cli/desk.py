"""An app for the commands' tests. `DESK_CHANGE` alters its code, as a deploy would."""

import asyncio
import os
from datetime import datetime, timedelta
from pathlib import Path

from headrace import (
    ActivityRef,
    App,
    CompleteLater,
    Context,
    Failure,
    Query,
    Signal,
    Update,
    current_activity,
)

app = App("desk")
change = os.environ.get("DESK_CHANGE")
named = Signal[str]("named")
add, total = Update[int, int]("add"), Query[None, int]("total")
translate = ActivityRef[str, str]("translate", queue="elsewhere")


@app.activity
async def compose(name: str) -> str:
    print("composing")
    return f"Hello, {name}!"


@app.activity(task_token=True)
async def approve(file: Path) -> bool:
    file.write_text(current_activity().task_token + "\n")
    raise CompleteLater


@app.workflow
async def greet(ctx: Context, name: str) -> str:
    return await ctx.call(compose, name)


@app.workflow
async def greet_when_named(ctx: Context) -> str:
    return await ctx.call(compose, await ctx.receive(named))


@app.workflow(name="edition")
async def first_edition(ctx: Context) -> int:
    return 1


if change != "removed":

    @app.workflow(name="edition", version=2)
    async def second_edition(ctx: Context) -> int:
        return 2


@app.workflow
async def tally(ctx: Context) -> int:
    while change == "spins":
        pass
    if change == "inserted" or (change == "patched" and ctx.patched("pause")):
        await ctx.sleep(1)
    await ctx.call(compose, "Zoë")
    amounts = []

    def check(amount: int) -> None:
        if amount < 0:
            raise ValueError("No negative amounts.")

    def append(amount: int) -> int:
        if amount == 13:
            raise Failure("Unlucky.")
        amounts.append(amount)
        return sum(amounts)

    ctx.on_update(add, append, validator=check)
    ctx.on_query(total, lambda: sum(amounts))
    await ctx.receive(named)
    return sum(amounts)


@app.workflow
async def counter(ctx: Context) -> None:
    names = []
    ctx.on_signal(named, names.append)
    ctx.on_query(total, lambda: len(names))
    await asyncio.Event().wait()


@app.workflow
async def approval(ctx: Context, file: Path) -> bool:
    return await ctx.call(approve, file)


@app.workflow
async def greet_abroad(ctx: Context) -> list[str]:
    return [await ctx.call(translate, "Hello") for _ in range(3)]


@app.workflow
async def patient(ctx: Context) -> int:
    began = ctx.now()
    await ctx.sleep(timedelta(days=30))
    return (ctx.now() - began).days


@app.workflow(timeout=3600)
async def overdue(ctx: Context) -> None:
    await ctx.receive(named)


@app.workflow
async def clock_watcher(ctx: Context) -> int:
    return datetime.now().year


@app.workflow
async def parent(ctx: Context) -> int:
    return await ctx.child(clock_watcher)
