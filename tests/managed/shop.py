"""An app that touches every topic: a leased task, a child, and steps to publish."""

from headrace import App, Context, Retry, current_activity

app = App("shop")


@app.activity(retry=Retry(max_attempts=1))  # So it must have its lease before it runs.
async def pack(item: str) -> str:
    current_activity().report_progress("packing")
    return f"packed {item}"


@app.workflow
async def ship(ctx: Context, item: str) -> str:
    return await ctx.call(pack, item)


@app.workflow
async def order(ctx: Context, item: str) -> str:
    await ctx.sleep(0.05)
    return await ctx.child(ship, item)
