"""Running activities: one pool for every activity type on the queues that a worker serves."""

from headrace.worker.service import Worker, serve

__all__ = ["Worker", "serve"]
