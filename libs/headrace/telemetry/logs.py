"""Log records as JSON, with the run and the trace that the logging code is working for."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from headrace.activity import current
from headrace.telemetry.traceparent import current_span, parse
from headrace.workflow.loop import running_execution

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class JsonFormatter(logging.Formatter):
    """One object a line. It must run on the thread that logs, as a plain handler's does."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        line: dict[str, Any] = {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_whereabouts(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            line["stack"] = record.stack_info
        extras = {k: v for k, v in vars(record).items() if k not in _BUILT_IN and k not in line}
        try:
            return json.dumps(line | extras, default=str, allow_nan=False)
        except (TypeError, ValueError):  # A cycle, a NaN or an odd key must not cost the line.
            return json.dumps(line | {str(name): repr(value) for name, value in extras.items()})


def _whereabouts() -> dict[str, Any]:
    found: dict[str, Any] = {}
    span = current_span()
    if (execution := running_execution()) is not None:
        found = {"workflow_id": execution.workflow_id, "run_id": execution.run_id}
        found["workflow"], given = execution.info.workflow, parse(execution.info.traceparent)
        span = given and given.of(execution.run_id)
    elif (activity := current.get(None)) is not None:
        found = {"workflow_id": activity.workflow_id, "run_id": activity.run_id}
        found["activity"], found["attempt"] = activity.name, activity.attempt
        span = span or parse(activity.traceparent or "")
    if span is not None:
        found["trace_id"], found["span_id"] = span.trace_id, span.span_id
    return found
