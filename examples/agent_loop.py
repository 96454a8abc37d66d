"""A long-lived agent: a conversation that outlives every process that serves it.

A question is an update, which a model and its tools answer. A query reads the transcript. Every few
turns the run continues as new with only the latest messages, so its history never grows long.

    headrace dev examples/agent_loop.py

    export HEADRACE_DOMAIN=agent-loop
    headrace start converse --id chat-1 --input '{}'
    headrace update chat-1 ask --input '"What do 19 and 23 add up to?"'
    headrace query chat-1 transcript
    headrace signal chat-1 goodbye
"""

import asyncio
import re
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from headrace import App, Context, Failure, Query, Retry, Signal, Update

app = App("agent-loop")

TURNS_PER_RUN = 5
MESSAGES_KEPT = 12
MOST_TOOL_CALLS = 8
PATIENCE = timedelta(days=30)


@dataclass
class Message:
    role: Literal["user", "agent", "tool"]
    text: str


@dataclass
class Memory:
    """All that one run hands to the next."""

    messages: list[Message] = field(default_factory=list)
    turns: int = 0


@dataclass
class Thought:
    """An answer, or else numbers for the tool to add."""

    answer: str | None = None
    add: list[int] = field(default_factory=list)


ask = Update[str, str]("ask")
transcript = Query[None, list[Message]]("transcript")
goodbye = Signal[None]("goodbye")


@app.workflow
async def converse(ctx: Context, memory: Memory) -> int:
    """Returns the number of turns, after a goodbye or a long silence."""
    one_at_a_time, leaving = asyncio.Lock(), False

    def check(question: str) -> None:
        if not question.strip():
            raise ValueError("The question is empty.")

    async def answer(question: str) -> str:
        async with one_at_a_time:
            return await take_turn(ctx, memory, question)

    def leave() -> None:
        nonlocal leaving
        leaving = True

    ctx.on_update(ask, answer, validator=check)
    ctx.on_query(transcript, lambda: memory.messages)
    ctx.on_signal(goodbye, leave)

    last_turn = memory.turns + TURNS_PER_RUN
    while memory.turns < last_turn and not leaving:
        try:
            await ctx.wait_until(lambda: leaving or not ctx.handlers_idle(), timeout=PATIENCE)
        except TimeoutError:
            leave()
        # A run that closed now would cut short the questions that it has accepted.
        await ctx.wait_until(ctx.handlers_idle)
    if not leaving:
        ctx.continue_as_new(converse, Memory(memory.messages[-MESSAGES_KEPT:], memory.turns))
    return memory.turns


async def take_turn(ctx: Context, memory: Memory, question: str) -> str:
    memory.turns += 1
    memory.messages.append(Message("user", question))
    for _ in range(MOST_TOOL_CALLS):
        thought = await ctx.call(think, memory.messages)
        if thought.answer is not None:
            memory.messages.append(Message("agent", thought.answer))
            return thought.answer
        memory.messages.append(Message("tool", str(await ctx.call(add_up, thought.add))))
    raise Failure("The model reached no answer.")  # Fails this update, not the conversation.


@app.activity(timeout=120, retry=Retry(max_attempts=5))
async def think(messages: list[Message]) -> Thought:
    """Stands in for a language model. Its reply is recorded, so no replay pays for it again."""
    last = messages[-1]
    if last.role == "tool":
        return Thought(f"That makes {last.text}.")
    if numbers := re.findall(r"\d+", last.text):
        return Thought(add=[int(each) for each in numbers])
    return Thought("Give me some numbers to add.")


@app.activity(local=True)
async def add_up(numbers: list[int]) -> int:
    return sum(numbers)
