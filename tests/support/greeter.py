"""A small app for tests that need any app at all."""

from headrace import App, Context, Signal

app = App("greeter")
named = Signal[str]("named")


@app.activity
async def compose(name: str) -> str:
    return f"Hello, {name}!"


@app.workflow
async def greet(ctx: Context, name: str) -> str:
    return await ctx.call(compose, name)


@app.workflow
async def greet_when_named(ctx: Context) -> str:
    return await ctx.call(compose, await ctx.receive(named))
