"""What workflow code runs on: a deterministic event loop, replay, and the context."""

from headrace.workflow import asyncio_patches

__all__ = ["asyncio_patches"]
