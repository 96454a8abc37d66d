"""OpenTelemetry's SDK, set up from the standard variables."""

import functools
import threading
import time
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any, NamedTuple

from opentelemetry import metrics, trace
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import SpanProcessor, SynchronousMultiSpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import Sampler
from prometheus_client import generate_latest

from headrace.errors import ConfigurationError
from headrace.telemetry.endpoint import Endpoint

_FLUSH_SECONDS = 2.0


class Tracing(NamedTuple):
    """The parts with which to emit a span that has ids and times of its own."""

    resource: Resource
    sampler: Sampler
    processor: SpanProcessor


class Sdk:
    """Its providers become the global ones, for users' code too, unless the app has set its own."""

    def __init__(self, role: str, domain: str) -> None:
        ours = {
            "service.name": f"headrace-{role}",
            "service.namespace": domain,
            "service.version": metadata.version("headrace"),
        }
        self._resource = Resource.create(ours).merge(OTELResourceDetector().detect())
        self._shutdowns: list[Callable[[], object]] = []

    def start_tracing(self, exporters: Sequence[str]) -> Tracing:
        processor = SynchronousMultiSpanProcessor()  # type: ignore[no-untyped-call]
        for name in exporters:
            processor.add_span_processor(BatchSpanProcessor(_exporter("traces", name)))
        provider = TracerProvider(
            resource=self._resource, active_span_processor=processor, shutdown_on_exit=False
        )
        self._shutdowns.append(provider.shutdown)
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(provider)
        return Tracing(self._resource, provider.sampler, processor)

    def start_metrics(self, exporters: Sequence[str], endpoint: Endpoint | None) -> metrics.Meter:
        readers: list[MetricReader] = [
            PeriodicExportingMetricReader(_exporter("metrics", name)) for name in exporters
        ]
        if endpoint is not None:
            readers.append(PrometheusMetricReader())
            endpoint.scrape = functools.partial(_scrape, threading.Lock())
        provider = MeterProvider(readers, self._resource, shutdown_on_exit=False)
        self._shutdowns.append(provider.shutdown)
        if not isinstance(metrics.get_meter_provider(), MeterProvider):
            metrics.set_meter_provider(provider)
        return provider.get_meter("headrace")

    def close(self) -> None:
        """Flush, but never let a collector that is down hold up a deploy."""
        threads = [threading.Thread(target=each, daemon=True) for each in self._shutdowns]
        deadline = time.monotonic() + _FLUSH_SECONDS
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


def _scrape(lock: threading.Lock) -> bytes:
    with lock:  # The reader has one buffer, so two scrapes at once would mix.
        return generate_latest()


def _exporter(signal: str, name: str) -> Any:
    for found in metadata.entry_points(group=f"opentelemetry_{signal}_exporter", name=name):
        return found.load()()
    raise ConfigurationError(
        f"There is no OpenTelemetry exporter {name!r} for {signal}. Install "
        f"opentelemetry-exporter-{name.replace('_', '-')}, or check "
        f"OTEL_{signal.upper()}_EXPORTER and OTEL_EXPORTER_OTLP_PROTOCOL."
    )
