"""The whole domain's lag. A router reports it, because a queue with no worker cannot."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping

from confluent_kafka import KafkaException
from opentelemetry.metrics import Meter

from headrace.errors import HeadraceError
from headrace.kafka.domain import Domain
from headrace.kafka.lag import Lag, LagReader
from headrace.telemetry.metrics import gauge

log = logging.getLogger(__name__)
_PERIOD_SECONDS = 5.0
_FRESH_SECONDS = 30.0


class LagMetrics:
    """Reads on a thread of its own, so that neither routing nor a scrape waits for Kafka."""

    def __init__(self, meter: Meter, domain: Domain, is_our_turn: Callable[[], bool]) -> None:
        self._meter, self._domain, self._is_our_turn = meter, domain, is_our_turn
        self._latest: tuple[float, Lag] | None = None
        self._gauge("service.lag", "Records yet to be read", "role", lambda it: it.services)
        self._gauge("service.instances", "Members of the group", "role", lambda it: it.members)
        self._gauge(
            "inbox.held_back",
            "Commands behind another producer's open transaction",
            "",
            lambda it: {"": it.held_back},
        )
        self._queue_gauge("backlog", "Tasks that no worker has finished or leased", "backlog")
        self._queue_gauge("oldest_task", "The oldest one's wait", "oldest_task_seconds", "s")
        self._queue_gauge("workers", "Workers that serve the queue", "workers")

    def start(self, stopping: threading.Event) -> None:
        threading.Thread(
            target=self._run, args=(stopping,), name="headrace-lag", daemon=True
        ).start()

    def _run(self, stopping: threading.Event) -> None:
        read_at, failing = 0.0, False
        with contextlib.closing(LagReader(self._domain)) as reader:
            while not stopping.wait(0.2):
                if not self._is_our_turn() or time.monotonic() < read_at:
                    continue
                try:
                    lag = reader.read()
                    self._latest, failing = (time.monotonic(), lag), False
                except (KafkaException, HeadraceError) as error:
                    if not failing:
                        log.warning("Cannot read the domain's lag, still trying: %s", error)
                    failing = True
                read_at = time.monotonic() + _PERIOD_SECONDS

    def _queue_gauge(self, name: str, description: str, field: str, unit: str = "") -> None:
        def values(lag: Lag) -> dict[str, float]:
            return {queue: getattr(each, field) for queue, each in lag.queues.items()}

        self._gauge(f"queue.{name}", description, "queue", values, unit)

    def _gauge(
        self,
        name: str,
        description: str,
        label: str,
        values: Callable[[Lag], Mapping[str, float]],
        unit: str = "",
    ) -> None:
        def readings() -> Iterator[tuple[float, dict[str, str]]]:
            # No reading is better than an old one, which would look like good news.
            latest, domain = self._latest, {"domain": self._domain.topics.domain}
            if latest and self._is_our_turn() and time.monotonic() - latest[0] < _FRESH_SECONDS:
                for key, value in values(latest[1]).items():
                    yield value, {**domain, label: key} if label else domain

        gauge(self._meter, f"headrace.{name}", description, readings, unit)
