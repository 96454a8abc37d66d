"""Creating a domain's topics. Safe to repeat."""

import time
import uuid
from collections.abc import Iterable

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ClusterMetadata
from confluent_kafka.cimpl import NewTopic

from headrace.engine.log import CHUNK_BYTES
from headrace.errors import ConfigurationError
from headrace.kafka import safety
from headrace.kafka.catalog import Catalog, domain_record, sealing_record
from headrace.kafka.clients import MAX_RECORD_BYTES, REQUEST_SECONDS, Connection
from headrace.kafka.domain import (
    PARTITIONER,
    checked_domain,
    required_settings,
    topic_settings,
    verify,
)
from headrace.kafka.sender import Sender
from headrace.kafka.topics import Topics
from headrace.limits import RECORD_OVERHEAD_BYTES, check_queue
from headrace.settings import Settings
from headrace_schemas import WIRE_VERSION
from headrace_schemas.catalog import DomainRecord, Sealing

DEFAULT_PARTITIONS = 4
_HOUR_MS = 3_600_000
_CREATE_SECONDS = 30


def provision(
    settings: Settings, queues: Iterable[str], partitions: int | None = None
) -> list[str]:
    """Create what is missing and check the rest. Returns the names of the new topics."""
    try:
        legal = [check_queue(queue) for queue in queues]
    except ValueError as error:
        raise ConfigurationError(str(error)) from None
    connection = Connection(settings)
    try:
        return _provision(connection, Topics(settings.require_domain()), legal, partitions)
    except KafkaException as error:
        raise connection.unavailable(error) from None


def _provision(
    connection: Connection, topics: Topics, queues: list[str], partitions: int | None
) -> list[str]:
    cluster = connection.admin.list_topics(timeout=REQUEST_SECONDS)
    record = Catalog(connection, topics).domain() if topics.catalog in cluster.topics else None
    if record is not None:
        _refuse_changes(topics, cluster, record, partitions)
        partitions = record.partitions
    elif topics.commands in cluster.topics:
        partitions = partitions or len(cluster.topics[topics.commands].partitions)
    partitions = partitions or DEFAULT_PARTITIONS

    wanted = _layout(topics, queues, partitions, replicas=min(3, len(cluster.brokers)))
    names = [each.topic for each in wanted]
    created = _create(connection, [each for each in wanted if each.topic not in cluster.topics])
    cluster = _wait_for_leaders(connection, names)

    known = record or DomainRecord(
        domain_id=uuid.uuid4().hex,
        cluster_id=cluster.cluster_id or "",
        partitions=partitions,
        partitioner=PARTITIONER,
        wire_version=WIRE_VERSION,
        max_payload_bytes=_payload_limit(connection, names),
    )
    domain = checked_domain(connection, cluster, known, Sealing())
    verify(domain, cluster, queues)
    if record is None:
        sealing = Sealing(domain.payloads.seals, 0, connection.settings.accept_unsealed)
        first = [sealing_record(topics, sealing), domain_record(topics, known)]
        for failed in Sender(connection).send(first):
            raise ConfigurationError(f"Cannot write to {topics.catalog}: {failed.error}")
    return created


def _refuse_changes(
    topics: Topics, cluster: ClusterMetadata, record: DomainRecord, partitions: int | None
) -> None:
    if partitions not in (None, record.partitions):
        raise ConfigurationError(
            f"The domain {topics.domain!r} was created with {record.partitions} partitions, and "
            "that cannot change. Leave out --partitions, or create a new domain."
        )
    for name in (topics.commands, topics.history):
        if name not in cluster.topics:
            raise ConfigurationError(
                f"{name} was deleted, and an empty topic cannot stand in for it. Restore it, "
                f"or delete every {topics.domain}.* topic and consumer group to begin again."
            )


def _layout(topics: Topics, queues: list[str], partitions: int, replicas: int) -> list[NewTopic]:
    settings = {
        **required_settings(topics, queues),
        topics.dead_letters: safety.KEEP_EVERYTHING,
        topics.replies: {"retention.ms": str(_HOUR_MS), "segment.ms": str(_HOUR_MS)},
        topics.status: {"retention.ms": str(30 * 24 * _HOUR_MS)},
        topics.steps: {"retention.ms": str(7 * 24 * _HOUR_MS)},
    }
    # Only closed segments are compacted, and every client reads the catalog when it connects.
    settings[topics.catalog] = {**settings[topics.catalog], "segment.ms": str(_HOUR_MS)}
    shared = {
        **safety.CLEAN_ELECTIONS,
        **safety.durability(replicas),
        "max.message.bytes": str(MAX_RECORD_BYTES),
    }
    single = (topics.catalog, topics.dead_letters)
    return [
        NewTopic(name, 1 if name in single else partitions, replicas, config={**shared, **config})
        for name, config in settings.items()
    ]


def _create(connection: Connection, wanted: list[NewTopic]) -> list[str]:
    if not wanted:
        return []
    created = []
    answers = connection.admin.create_topics(wanted, request_timeout=_CREATE_SECONDS)
    for name, answer in answers.items():
        try:
            answer.result()
            created.append(name)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise ConfigurationError(f"Cannot create {name}: {error.args[0].str()}") from None
    return created


def _wait_for_leaders(connection: Connection, names: list[str]) -> ClusterMetadata:
    deadline = time.monotonic() + _CREATE_SECONDS
    while True:
        cluster = connection.admin.list_topics(timeout=REQUEST_SECONDS)
        found = [cluster.topics[name] for name in names if name in cluster.topics]
        led = all(each.leader >= 0 for topic in found for each in topic.partitions.values())
        if (led and len(found) == len(names)) or time.monotonic() > deadline:
            return cluster
        time.sleep(0.05)


def _payload_limit(connection: Connection, names: list[str]) -> int:
    """Topics that were made by hand may allow less than ours do."""
    sizes = {
        name: int(actual["max.message.bytes"])
        for name, actual in topic_settings(connection, names).items()
    }
    smallest = min(sizes, key=sizes.__getitem__)
    if sizes[smallest] < CHUNK_BYTES + 1024:
        raise ConfigurationError(
            f"{smallest} has max.message.bytes={sizes[smallest]}: set it to at least 1 MiB."
        )
    return min(MAX_RECORD_BYTES, sizes[smallest]) * 3 // 4 - RECORD_OVERHEAD_BYTES
