"""W3C trace contexts as text, and the ids that every process derives alike.

A run keeps its caller's context. The ids of its own span and its steps' follow from its run id, so
a router and any decider, now or after a takeover, name the same span without being told.
"""

import hashlib
import re
import sys
from typing import Any, NamedTuple

_API = "opentelemetry.trace"
_FORMAT = re.compile(
    r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)


class Span(NamedTuple):
    trace_id: str
    span_id: str
    sampled: bool

    def __str__(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-{self.sampled:02x}"

    def of(self, run_id: str, step: int = 0) -> "Span":
        """A step's span in this trace. Step 0 is the run itself."""
        return Span(self.trace_id, derived_id(f"{run_id}/{step}", 8), self.sampled)


def parse(traceparent: str) -> Span | None:
    found = _FORMAT.fullmatch(traceparent)
    if found is None or (found[1] == "00" and found[5]):
        return None
    return Span(found[2], found[3], bool(int(found[4], 16) & 1))


def of_step(traceparent: str, run_id: str, step: int = 0) -> str:
    """Empty if the run has no trace."""
    span = parse(traceparent)
    return "" if span is None else str(span.of(run_id, step))


def derived_id(seed: str, size: int) -> str:
    return hashlib.blake2b(seed.encode(), digest_size=size).hexdigest()


def in_headers(headers: Any) -> str:
    """From a Kafka record's headers."""
    for name, value in headers:
        if name == "traceparent" and value and (span := parse(value.decode("latin-1"))):
            return str(span)
    return ""


def may_have_spans() -> bool:
    """A program that has not imported OpenTelemetry has none, and is not made to import it."""
    return _API in sys.modules


def current_span() -> Span | None:
    current = getattr(sys.modules.get(_API), "get_current_span", None)
    if current is None or not (context := current().get_span_context()).is_valid:
        return None
    return Span(f"{context.trace_id:032x}", f"{context.span_id:016x}", context.trace_flags.sampled)
