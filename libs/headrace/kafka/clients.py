"""librdkafka clients, configured in one place."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from headrace.errors import ConfigurationError, UnavailableError
from headrace.limits import MAX_PAYLOAD_BYTES, RECORD_OVERHEAD_BYTES
from headrace.settings import Settings

log = logging.getLogger(__name__)
C = TypeVar("C")

REQUEST_SECONDS = 5.0
# JSON carries a sealed payload in base64, which is a third longer.
MAX_RECORD_BYTES = (MAX_PAYLOAD_BYTES + RECORD_OVERHEAD_BYTES) * 4 // 3 + 1
_SECONDS_BETWEEN_WARNINGS = 30

_TUNING = {
    "client.id": "headrace",
    "reconnect.backoff.max.ms": 1000,
    "socket.keepalive.enable": True,
    # Each failed connection would print a line. `Connection` reports an outage once.
    "log_level": 2,
}
_PRODUCER_TUNING = {
    # Senders flush each batch themselves, which ends the linger at once.
    "linger.ms": 1000,
    "batch.size": 900_000,
    "topic.metadata.propagation.max.ms": 5000,
}
_CONSUMER_TUNING = {
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 300,
    # A partition that is added waits for the fetch in flight.
    "fetch.wait.max.ms": 200,
    "fetch.queue.backoff.ms": 20,
    "fetch.error.backoff.ms": 100,
    "queued.min.messages": 20_000,
    "queued.max.messages.kbytes": 16_384,
}
# The promises rest on these, so the user's properties do not replace them.
_PRODUCER_RULES = {
    "enable.idempotence": True,
    "acks": "all",
    "partitioner": "murmur2_random",
    "message.timeout.ms": 0,
    "message.max.bytes": MAX_RECORD_BYTES,
}
_CONSUMER_RULES = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",
}


class Connection:
    """Makes the clients of one process, and keeps their complaints short."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.warns = False
        """Off until the first contact, when the caller reports a failure itself."""
        self._last_problem = ""
        self._quiet_until = 0.0
        self._admin: AdminClient | None = None

    def producer(self, rules: Mapping[str, Any] | None = None) -> Producer:
        return self._make(Producer, _PRODUCER_TUNING, {**_PRODUCER_RULES, **(rules or {})})

    def consumer(self, group: str, rules: Mapping[str, Any] | None = None) -> Consumer:
        fixed = {**_CONSUMER_RULES, "group.id": group, **(rules or {})}
        return self._make(Consumer, _CONSUMER_TUNING, fixed)

    @property
    def admin(self) -> AdminClient:
        if self._admin is None:
            self._admin = self._make(AdminClient, {}, {})
        return self._admin

    def unavailable(self, error: KafkaException) -> UnavailableError:
        self.admin.poll(0)
        cause = self._last_problem or error.args[0].str()
        return UnavailableError(
            f"Cannot reach Kafka at {self.settings.brokers} ({cause}). "
            "Start one with `headrace dev`, or set HEADRACE_BROKERS to your cluster."
        )

    def note_problem(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_problem = error.str().partition(" (after ")[0]
        if self.warns and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            log.warning("Trouble with Kafka, still trying: %s", self._last_problem or error.str())

    def _make(
        self, kind: Callable[[Any], C], tuning: Mapping[str, Any], rules: Mapping[str, Any]
    ) -> C:
        config = {
            **_TUNING,
            **tuning,
            **self.settings.kafka,
            **rules,
            "bootstrap.servers": self.settings.brokers,
            "allow.auto.create.topics": False,
            "error_cb": self.note_problem,
        }
        try:
            return kind(config)
        except KafkaException as error:
            raise ConfigurationError(
                f"Bad Kafka property: {error.args[0].str()}. Check HEADRACE_KAFKA_* and the "
                "[kafka] table of headrace.toml."
            ) from None
