"""The decider: reads the inbox, runs workflow code and appends frames to history."""

from headrace_decider.service import serve

__all__ = ["serve"]
