"""The projector's process."""

import logging
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import uvloop
from sqlalchemy import Engine

from headrace.client.api import api_token
from headrace.kafka.domain import open_for_service
from headrace.kafka.sender import Abandoned
from headrace.payloads import Payloads
from headrace.process import give_up_after, stop_on_signals, tune_interpreter
from headrace.settings import Settings
from headrace.telemetry.health import Health
from headrace.telemetry.service import observed
from headrace_history_projector.access import Access
from headrace_history_projector.api import build_api
from headrace_history_projector.faust_app import quieten_libraries
from headrace_history_projector.follower import follow
from headrace_history_projector.http_server import listen, serving
from headrace_history_projector.index.database import open_index
from headrace_history_projector.index.reader import IndexReader
from headrace_history_projector.progress import Progress
from headrace_history_projector.projection import Projection

log = logging.getLogger(__name__)

_GRACE_SECONDS = 3


def serve(settings: Settings, data: Path, host: str, port: int) -> None:
    """Run until SIGTERM or SIGINT. A log that cannot be followed raises `LogError`."""
    stopping, progress = stop_on_signals(), Progress()
    access = Access(host, api_token(settings))
    with ExitStack() as held:
        health = Health(settings, stopping)
        health.is_serving = lambda: progress.ready
        health.watch("projector", lambda: time.monotonic() - progress.alive_at)
        held.enter_context(observed("projector", settings, health))
        listener = held.enter_context(listen(host, port))
        engine = held.enter_context(open_index(data, settings))
        reader = IndexReader(engine, Payloads.from_settings(settings))
        api = build_api(reader, progress, settings.require_domain(), access)
        held.enter_context(serving(api, listener))
        log.info("The HTTP API is on port %d of %s.", port, host)
        with suppress(Abandoned):
            _project(settings, engine, progress, stopping)


def _project(
    settings: Settings, engine: Engine, progress: Progress, stopping: threading.Event
) -> None:
    with progress.waiting():
        domain = open_for_service(settings, stopping)
    projection = Projection(domain, engine, progress, stopping)
    give_up_after(stopping, _GRACE_SECONDS, projection.publisher.abandon)
    quieten_libraries(domain.connection)
    tune_interpreter()
    try:
        uvloop.run(follow(domain, projection, stopping))
    finally:
        with suppress(Abandoned):
            projection.publisher.save(now=True)
        projection.publisher.close()
