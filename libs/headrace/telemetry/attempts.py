"""An attempt's span. It is the current one, so the activity's own spans nest in it."""

from collections.abc import Awaitable

from opentelemetry import trace

from headrace.telemetry.traceparent import Span, parse
from headrace_schemas.commands import Report, TaskFailed
from headrace_schemas.outputs import Task

_tracer = trace.get_tracer("headrace")


def span_context(span: Span) -> trace.SpanContext:
    flags = trace.TraceFlags(span.sampled)
    return trace.SpanContext(int(span.trace_id, 16), int(span.span_id, 16), True, flags)


async def traced(task: Task, outcome: Awaitable[Report]) -> Report:
    if (step := parse(task.traceparent)) is None:
        return await outcome
    span: trace.Span = trace.NonRecordingSpan(span_context(step))
    if step.sampled:
        attributes: dict[str, str | int] = {
            "headrace.workflow_id": task.workflow_id,
            "headrace.run_id": task.run_id,
            "headrace.step": task.step,
            "headrace.attempt": task.attempt,
        }
        kind = trace.SpanKind.CONSUMER if task.queue else trace.SpanKind.INTERNAL
        parent = trace.set_span_in_context(span)
        span = _tracer.start_span(f"attempt {task.activity}", parent, kind, attributes)
    # An exception's text may hold a payload, so only its type is recorded.
    with trace.use_span(span, True, record_exception=False, set_status_on_exception=False):
        report = await outcome
        if type(report) is TaskFailed:
            span.set_attribute("error.type", report.error.type)
            span.set_status(trace.StatusCode.ERROR)
        return report
