"""What workflow code runs on: a deterministic event loop, replay, and the context."""
