"""The app that the programs in java/ and node/ talk to. docs/wire-format.md has the commands."""

from pydantic import BaseModel

from headrace import ActivityRef, App, Context, Failure, Signal

app = App("polyglot", queues=["java"])
approved = Signal[bool]("approved")


class Parcel(BaseModel):
    city: str
    grams: int


class Quote(BaseModel):
    city: str
    cents: int


# It has no Python code: the Java worker serves it.
price = ActivityRef[Parcel, Quote]("price", queue="java")


@app.workflow
async def greet(ctx: Context, name: str) -> str:
    if not name:
        raise Failure("There is nobody to greet.")
    return f"Hello, {name}!"


@app.workflow
async def review(ctx: Context, document: str) -> str:
    return f"{document}: {'approved' if await ctx.receive(approved) else 'declined'}"


@app.workflow
async def quote(ctx: Context, parcel: Parcel) -> Quote:
    return await ctx.call(price, parcel)
