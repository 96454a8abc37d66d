"""The history-projector: indexes history in SQL, publishes status, and serves the HTTP API."""

from headrace_history_projector.service import serve

__all__ = ["serve"]
