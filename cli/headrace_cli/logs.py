"""Log output of the long-running commands."""

import logging
import re

_FORMAT = "%(asctime)s.%(msecs)03d %(levelname)-7s %(name)s: %(message)s"
_CHATTY_LIBRARIES = ("aiokafka", "alembic", "faust", "httpx", "mode", "uvicorn")
_READY = re.compile(r"\bINFO +headrace\S*: .*\bready\b", re.IGNORECASE)


def configure_logging(level_name: str) -> None:
    level = logging.getLevelNamesMapping()[level_name.upper()]
    # Forced, because an app that calls `basicConfig` on import would otherwise hide "ready".
    logging.basicConfig(level=level, format=_FORMAT, datefmt="%Y-%m-%d %H:%M:%S", force=True)
    logging.captureWarnings(True)
    if level == logging.INFO:
        for name in _CHATTY_LIBRARIES:
            logging.getLogger(name).setLevel(logging.WARNING)


def announces_ready(log: str) -> bool:
    """Whether `log` has the line with which a service says that it is serving."""
    return _READY.search(log) is not None
