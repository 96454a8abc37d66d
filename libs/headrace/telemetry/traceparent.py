"""W3C trace contexts as text, and the ids that every process derives alike.

A run keeps the context of its own span. Its steps' span ids follow from its run id, so a worker
and any decider, now or after a takeover, name the same span without being told.
"""

import hashlib
import re
import sys
from typing import NamedTuple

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


def derived_id(seed: str, size: int) -> str:
    return hashlib.blake2b(seed.encode(), digest_size=size).hexdigest()


def current_span() -> Span | None:
    """A program that has not imported OpenTelemetry has none, and is not made to import it."""
    current = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current is None or not (context := current().get_span_context()).is_valid:
        return None
    return Span(f"{context.trace_id:032x}", f"{context.span_id:016x}", context.trace_flags.sampled)
