"""Logging from workflow code: each line appears once, however often the code is replayed."""

import logging
from collections.abc import Callable
from typing import Any

from headrace.workflow.loop import running_execution

_is_enabled_for: Callable[[logging.Logger, int], bool] = logging.Logger.isEnabledFor


def _is_enabled_unless_replaying(logger: logging.Logger, level: int) -> bool:
    if not _is_enabled_for(logger, level):
        return False
    execution = running_execution()
    return execution is None or not (execution.replaying or execution.abandoned)


def silence_replays() -> None:
    """Covers every logger and handler, those made later too, which no filter can."""
    logger_class: Any = logging.Logger
    logger_class.isEnabledFor = _is_enabled_unless_replaying
