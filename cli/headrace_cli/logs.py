"""Log output of the long-running commands."""

import logging
import re

_FORMAT = "%(asctime)s.%(msecs)03d %(levelname)-7s %(name)s: %(message)s"
# Below a warning, some of them print raw requests, credentials included.
_CHATTY_LIBRARIES = (
    *("aiohttp", "aiokafka", "alembic", "asyncio", "authlib", "confluent_kafka", "faust"),
    *("filelock", "httpcore", "httpx", "kafka", "mode", "obstore", "opentelemetry", "psycopg"),
    *("requests", "sqlalchemy", "urllib3", "uvicorn"),
)
_READY = re.compile(
    r'(\bINFO +headrace\S*: |"level": "info", "logger": "headrace\S*", "message": ).*\bready\b',
    re.IGNORECASE,
)


def configure_logging(level_name: str) -> None:
    from headrace.settings import Settings
    from headrace.telemetry.logs import JsonFormatter

    level = logging.getLevelNamesMapping()[level_name.upper()]
    handler = logging.StreamHandler()
    if Settings.load().log_format == "json":
        handler.setFormatter(JsonFormatter())
    # Forced, because an app that calls `basicConfig` on import would otherwise hide "ready".
    logging.basicConfig(
        level=level, format=_FORMAT, datefmt="%Y-%m-%d %H:%M:%S", handlers=[handler], force=True
    )
    logging.captureWarnings(True)
    for name in _CHATTY_LIBRARIES:
        logging.getLogger(name).setLevel(max(level, logging.WARNING))


def announces_ready(log: str) -> bool:
    """Whether `log` has the line with which a service says that it is serving."""
    return _READY.search(log) is not None
