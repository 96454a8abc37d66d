"""An order saga with human approval.

Stock is reserved and the card is charged. A large order then waits for a person, for days if need
be, without holding a worker. If any step fails, the earlier ones are undone in reverse.

    headrace dev examples/order_saga.py

    export HEADRACE_DOMAIN=order-saga
    headrace start place_order --id order-7 --input '{"id": 7, "sku": "piano", "cents": 420000}'
    headrace complete-task "$(cat .headrace/outbox/7.token)" --input '{"approved": true}'
    headrace result order-7
"""

import logging
import os
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from headrace import App, CompleteLater, Context, Failure, current_activity

app = App("order-saga")
log = logging.getLogger(__name__)

NEEDS_APPROVAL_CENTS = 100_000
DISCONTINUED = {"gramophone"}


@dataclass
class Order:
    id: int
    sku: str
    cents: int


@dataclass
class Decision:
    approved: bool
    note: str = ""


@app.workflow
async def place_order(ctx: Context, order: Order) -> str:
    async with ctx.saga() as saga:
        # Each undo comes first, because a step that fails may still have taken effect.
        saga.undo(release_stock, order)
        await ctx.call(reserve_stock, order)
        saga.undo(refund_card, order)
        await ctx.call(charge_card, order)

        if order.cents >= NEEDS_APPROVAL_CENTS:
            ctx.publish("awaiting approval")
            decision = await ctx.call(ask_for_approval, order, total_timeout=timedelta(days=3))
            if not decision.approved:
                raise Failure(decision.note, type="Declined")

        tracking = await ctx.call(book_courier, order)
    ctx.publish("shipped")
    return tracking


@app.activity(task_token=True)
def ask_for_approval(order: Order) -> Decision:
    """A file stands in for the email that would carry the token to the approver."""
    outbox = Path(os.environ.get("OUTBOX", ".headrace/outbox"))
    outbox.mkdir(parents=True, exist_ok=True)
    draft = outbox / f"{order.id}.draft"
    draft.write_text(current_activity().task_token)
    draft.replace(draft.with_suffix(".token"))
    raise CompleteLater


# The rest stand in for other services. An attempt may be repeated, so each call names the order
# or carries an idempotency key, and an undo must accept that there is nothing to undo.


@app.activity
async def reserve_stock(order: Order) -> None:
    if order.sku in DISCONTINUED:
        raise Failure(f"There is no {order.sku} left.", type="OutOfStock")
    log.info("Reserved stock for order %d", order.id)


@app.activity
async def release_stock(order: Order) -> None:
    log.info("Released any stock held for order %d", order.id)


@app.activity
async def charge_card(order: Order) -> None:
    log.info("Charged %d cents with the key %s", order.cents, current_activity().idempotency_key)


@app.activity
async def refund_card(order: Order) -> None:
    log.info("Refunded any charge for order %d", order.id)


@app.activity
async def book_courier(order: Order) -> str:
    return f"TRACK-{order.id}"
