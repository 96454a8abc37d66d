"""An OTLP/HTTP receiver on loopback, and the health ports of a cluster."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from headrace_cli.claims import LOOPBACK, free_port

HTTP = httpx.Client(trust_env=False, timeout=30)


class Span(NamedTuple):
    name: str
    trace: str
    id: str
    parent: str
    service: str
    attributes: dict
    failed: bool
    start_ms: int


def plain(attributes):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in attributes}


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__((LOOPBACK, 0), Handler)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.bodies, self.spans, self.metrics = [], [], set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def trace(self, trace_id):
        return [span for span in self.spans if span.trace == trace_id]

    def take_traces(self, body):
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = plain(group.resource.attributes)["service.name"]
            for it in (span for scope in group.scope_spans for span in scope.spans):
                ids = it.trace_id.hex(), it.span_id.hex(), it.parent_span_id.hex()
                failed, start = it.status.code == 2, it.start_time_unix_nano // 10**6
                self.spans.append(Span(it.name, *ids, service, plain(it.attributes), failed, start))

    def take_metrics(self, body):
        for group in ExportMetricsServiceRequest.FromString(body).resource_metrics:
            self.metrics |= {it.name for scope in group.scope_metrics for it in scope.metrics}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.bodies.append(body)
        {"/v1/traces": self.server.take_traces, "/v1/metrics": self.server.take_metrics}[self.path](
            body
        )
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def add_probed(cluster, role, *flags):
    return cluster.add(role, *flags, env={"HEADRACE_HEALTH_PORT": str(free_port())}, wait=False)


def ask(service, path):
    """The status and the text, or (0, "") if nothing is listening."""
    try:
        answer = HTTP.get(f"http://{LOOPBACK}:{service.env['HEADRACE_HEALTH_PORT']}{path}")
    except (httpx.NetworkError, httpx.RemoteProtocolError):
        return 0, ""
    return answer.status_code, answer.text.strip()


def scrape(*services):
    return [
        sample
        for service in services
        for family in text_string_to_metric_families(ask(service, "/metrics")[1])
        for sample in family.samples
    ]


def total(samples, name, /, **labels):
    return sum(
        it.value for it in samples if it.name == name and labels.items() <= it.labels.items()
    )
