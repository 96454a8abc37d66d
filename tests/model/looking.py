"""Looking at runs through a client, whose index may trail them by a moment."""

import asyncio
import contextlib

import pytest

from headrace import RunFailedError, RunNotFoundError

PATIENCE_SECONDS = 60


async def described(run, condition=lambda _: True):
    """The run's description, once it meets the condition."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            with contextlib.suppress(RunNotFoundError):
                if condition(description := await run.describe()):
                    return description
            await asyncio.sleep(0.01)


async def closed(run):
    return await described(run, lambda description: description.closed_at is not None)


async def events(run, *types):
    """The history of a run that is about to close, or only its events of some types."""
    await closed(run)
    return [event async for event in run.history() if not types or event.type in types]


async def failure(run):
    with pytest.raises(RunFailedError) as raised:
        await run.result()
    return raised.value
