"""Creating a domain's topics. Safe to repeat."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ClusterMetadata, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from headrace.errors import ConfigurationError, UnavailableError
from headrace.kafka.audit import audit, replicas_of
from headrace.kafka.catalog import Catalog, domain_record, sealing_record
from headrace.kafka.clients import REQUEST_SECONDS, Connection
from headrace.kafka.domain import PARTITIONER, checked_domain, refuse_if_hidden
from headrace.kafka.layout import (
    DEFAULT_PARTITIONS,
    DEFAULT_REPLICAS,
    TopicPlan,
    layout,
    legal_queues,
)
from headrace.kafka.refusals import FORBIDDEN
from headrace.kafka.sender import Abandoned, Outgoing, Sender
from headrace.kafka.topics import Topics
from headrace.settings import Settings
from headrace_schemas import WIRE_VERSION
from headrace_schemas.catalog import DomainRecord, Sealing

log = logging.getLogger(__name__)
_CREATE_SECONDS = 30
_REFUSED_SETTINGS = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG)


class Survey(NamedTuple):
    cluster: ClusterMetadata
    record: DomainRecord | None
    partitions: int
    plans: list[TopicPlan]


def provision(
    settings: Settings,
    queues: Iterable[str],
    partitions: int | None = None,
    replicas: int | None = None,
    note: Callable[[str], None] = log.warning,
) -> list[str]:
    """Create what is missing and check the rest. Returns the names of the new topics.

    `note` is told of each way in which the topics are safe, but not as they are by default.
    """
    legal = legal_queues(queues)
    connection = Connection(settings)
    try:
        return _provision(connection, survey(connection, legal, partitions, replicas), note)
    except KafkaException as error:
        raise connection.unavailable(error) from None


def survey(
    connection: Connection, queues: list[str], partitions: int | None, replicas: int | None
) -> Survey:
    """What exists, and the topics that there should be. Changes nothing."""
    topics = Topics(connection.settings.require_domain())
    cluster = connection.admin.list_topics(timeout=REQUEST_SECONDS)
    if topics.catalog in cluster.topics:
        record = Catalog(connection, topics).domain()
    else:
        record = None
        refuse_if_hidden(connection, [topics.catalog])
    if record is not None:
        _refuse_changes(connection, topics, cluster, record, partitions)
        partitions = record.partitions
    elif topics.commands in cluster.topics:
        partitions = partitions or len(cluster.topics[topics.commands].partitions)
    partitions = partitions or DEFAULT_PARTITIONS
    if replicas is None and topics.history in cluster.topics:
        replicas = replicas_of(cluster.topics[topics.history])
    replicas = replicas or (1 if _is_one_node(connection, cluster) else DEFAULT_REPLICAS)
    return Survey(cluster, record, partitions, layout(topics, queues, partitions, replicas))


def _provision(connection: Connection, found: Survey, note: Callable[[str], None]) -> list[str]:
    topics, record = Topics(connection.settings.require_domain()), found.record
    absent = [plan for plan in found.plans if plan.name not in found.cluster.topics]
    created = _create(connection, _acceptable(connection, absent))
    cluster = _wait_for_leaders(connection, [plan.name for plan in found.plans])

    missing, problems, notes, max_payload_bytes = audit(connection, cluster, found.plans, record)
    if problems := [*(f"{name} did not appear: try again" for name in missing), *problems]:
        raise ConfigurationError(
            f"The domain {topics.domain!r} is not safe: {'; '.join(problems)}."
        )
    known = record or DomainRecord(
        domain_id=uuid.uuid4().hex,
        cluster_id=cluster.cluster_id or "",
        partitions=found.partitions,
        partitioner=PARTITIONER,
        wire_version=WIRE_VERSION,
        max_payload_bytes=max_payload_bytes,
    )
    domain = checked_domain(connection, cluster, known, Sealing())
    if record is None:
        sealing = Sealing(domain.payloads.seals, 0, connection.settings.accept_unsealed)
        _write(connection, [sealing_record(topics, sealing), domain_record(topics, known)])
    for each in notes:
        note(each)
    return created


def _refuse_changes(
    connection: Connection,
    topics: Topics,
    cluster: ClusterMetadata,
    record: DomainRecord,
    partitions: int | None,
) -> None:
    if partitions not in (None, record.partitions):
        raise ConfigurationError(
            f"The domain {topics.domain!r} was created with {record.partitions} partitions, and "
            "that cannot change. Leave out --partitions, or create a new domain."
        )
    for name in (topics.commands, topics.history):
        if name not in cluster.topics:
            refuse_if_hidden(connection, [name])
            raise ConfigurationError(
                f"{name} was deleted, and an empty topic cannot stand in for it. Restore it, "
                f"or delete every {topics.domain}.* topic and consumer group to begin again."
            )


def _is_one_node(connection: Connection, cluster: ClusterMetadata) -> bool:
    """By design, and not because the other brokers are down or have yet to start."""
    if len(cluster.brokers) != 1:
        return False
    broker = ConfigResource(ResourceType.BROKER, str(*cluster.brokers))
    try:
        answers = connection.admin.describe_configs([broker], request_timeout=REQUEST_SECONDS)
        entry = answers[broker].result().get("offsets.topic.replication.factor")
    except KafkaException as error:
        if error.args[0].code() in FORBIDDEN:
            return False
        raise
    return entry is not None and entry.value == "1"


def _acceptable(connection: Connection, plans: list[TopicPlan]) -> list[TopicPlan]:
    """The plans, less any settings that the cluster refuses and the audit can judge afterwards.

    Nothing is created yet, so a refusal leaves nothing behind.
    """
    refusals = _request(connection, plans, trial=True)
    if forbidden := [name for name, error in refusals.items() if error.code() in FORBIDDEN]:
        raise ConfigurationError(
            f"These topics are missing, and Kafka's ACLs do not allow creating them: "
            f"{', '.join(forbidden)}. `headrace init APP --print` shows how to make them by hand."
        )
    return [
        _negotiate(connection, plan, refusals[plan.name])
        if plan.name in refusals and refusals[plan.name].code() != KafkaError.TOPIC_ALREADY_EXISTS
        else plan
        for plan in plans
    ]


def _negotiate(connection: Connection, plan: TopicPlan, error: KafkaError) -> TopicPlan:
    if error.code() not in _REFUSED_SETTINGS:
        raise _cannot_create(plan.name, error)
    accepted = None
    for name, value in plan.settings.items():
        trial = plan._replace(settings={**(accepted or plan.required), name: value})
        if refusals := _request(connection, [trial], trial=True):
            error = refusals[plan.name]
        else:
            accepted = trial.settings
    if accepted is None and plan.required:
        raise _cannot_create(plan.name, error)
    return plan._replace(settings=accepted or {})


def _create(connection: Connection, plans: list[TopicPlan]) -> list[str]:
    refusals = _request(connection, plans, trial=False)
    for name, error in refusals.items():
        if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise _cannot_create(name, error)
    return [plan.name for plan in plans if plan.name not in refusals]


def _request(
    connection: Connection, plans: list[TopicPlan], *, trial: bool
) -> dict[str, KafkaError]:
    """Ask for the topics, and return the refusals."""
    if not plans:
        return {}
    wanted = [NewTopic(it.name, it.partitions, it.replicas, config=it.settings) for it in plans]
    answers = connection.admin.create_topics(
        wanted, validate_only=trial, request_timeout=_CREATE_SECONDS
    )
    return {name: error.args[0] for name, it in answers.items() if (error := it.exception())}


def _cannot_create(name: str, error: KafkaError) -> ConfigurationError:
    advice = "`headrace init APP --print` shows what the domain needs"
    if error.code() == KafkaError.INVALID_REPLICATION_FACTOR:
        advice = "Wait for every broker to start or, on a smaller cluster, pass --replicas"
    return ConfigurationError(f"Cannot create {name}: {error.str().rstrip('.')}. {advice}.")


def _wait_for_leaders(connection: Connection, names: list[str]) -> ClusterMetadata:
    deadline = time.monotonic() + _CREATE_SECONDS
    while True:
        cluster = connection.admin.list_topics(timeout=REQUEST_SECONDS)
        found = [cluster.topics[name] for name in names if name in cluster.topics]
        led = all(each.leader >= 0 for topic in found for each in topic.partitions.values())
        if (led and len(found) == len(names)) or time.monotonic() > deadline:
            return cluster
        time.sleep(0.05)


def _write(connection: Connection, records: list[Outgoing]) -> None:
    sender, topic = Sender(connection), records[0].topic
    patience = threading.Timer(_CREATE_SECONDS, sender.abandon)
    patience.start()
    try:
        with contextlib.suppress(Abandoned):
            for failed in sender.send(records):
                assert failed.error is not None
                raise ConfigurationError(f"Cannot write to {topic}: {failed.error.str()}")
            return
    finally:
        patience.cancel()
    raise UnavailableError(f"Kafka did not acknowledge a write to {topic}. Run init again.")
