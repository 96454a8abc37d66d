"""A shop: charge for an order, pack its items at the site that stocks them, and ship it.

headrace dev examples/orders.py
headrace start checkout --input '{"number": 1, "site": "ams", "items": ["tea", "pot"]}'
"""

import asyncio
import os
from typing import Literal

from pydantic import BaseModel

from headrace import App, Context, Retry, current_activity

# Each queue is a Kafka topic, read only by the workers that serve it.
app = App("shop", queues=["site-ams", "site-lis"])

PRICES = {"tea": 4, "cup": 9, "pot": 25}


class Order(BaseModel):
    number: int
    site: Literal["ams", "lis"]
    items: list[Literal["tea", "cup", "pot"]]


class Parcel(BaseModel):
    item: str
    packed_by: int


class Receipt(BaseModel):
    charged: int
    parcels: list[Parcel]
    tracking: str


# Activities do the real work. One that raises is tried again, so it may run more than once.


@app.activity(retry=Retry(max_attempts=5, delay=0.5))
async def charge(order: Order) -> int:
    # A real gateway would be given current_activity().idempotency_key, to charge only once.
    if order.number % 25 == 0 and current_activity().attempt == 1:
        raise ConnectionError("The payment gateway hung up.")
    await asyncio.sleep(0.05)
    return sum(PRICES[item] for item in order.items)


@app.activity
def pack(item: str) -> Parcel:
    """A plain function runs on one of the worker's threads."""
    return Parcel(item=item, packed_by=os.getpid())


@app.activity
async def ship(order: Order) -> str:
    return f"{order.site.upper()}-{order.number:05}"


# A workflow puts them in order. Each result is kept in Kafka, so after a crash the code goes on
# from where it was, in any process.


@app.workflow
async def checkout(ctx: Context, order: Order) -> Receipt:
    site = f"site-{order.site}"
    charged = await ctx.call(charge, order)
    parcels = await ctx.map(pack, order.items, queue=site)
    await ctx.sleep(0.2)  # Until the van comes. A week would work as well.
    tracking = await ctx.call(ship, order, queue=site)
    return Receipt(charged=charged, parcels=parcels, tracking=tracking)
