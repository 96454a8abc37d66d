"""Waiting out an outage of the index's database."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from headrace.errors import ConfigurationError
from headrace.kafka.sender import Abandoned
from headrace_history_projector.index.errors import IndexUnavailable, LoginRefused
from headrace_history_projector.progress import Progress

log = logging.getLogger(__name__)
T = TypeVar("T")

_SECONDS_BETWEEN_TRIES = 0.5
_SECONDS_BETWEEN_WARNINGS = 30


def despite_outages(progress: Progress, stopping: threading.Event, call: Callable[[], T]) -> T:
    """Repeat the call until the database answers. Raises `Abandoned` if `stopping` is set first."""
    warning_due = 0.0
    while True:
        try:
            result = call()
        except IndexUnavailable as error:
            # Later on, it may be a password that is being changed: that is worth waiting for.
            if isinstance(error, LoginRefused) and not progress.index_checked:
                raise ConfigurationError(
                    f"PostgreSQL refuses the projector: {error}. Check HEADRACE_DATABASE_URL."
                ) from None
            progress.index_reachable = False
            progress.beat()
            if time.monotonic() >= warning_due:
                warning_due = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
                log.warning("Trouble with the database, still trying: %s", error)
            if stopping.wait(_SECONDS_BETWEEN_TRIES):
                raise Abandoned("Stopped while waiting for the database.") from None
        else:
            if not progress.index_reachable:
                progress.index_reachable = True
                log.info("The database answers again.")
            return result
