"""The activity-router: follows history, and sends the tasks, messages and replies it calls for."""

from headrace_activity_router.service import serve

__all__ = ["serve"]
