"""Comparing the topics that exist with those that a domain should have. Changes nothing."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from confluent_kafka.admin import ClusterMetadata, TopicMetadata

from headrace.engine.log import CHUNK_BYTES
from headrace.kafka import safety
from headrace.kafka.clients import MAX_RECORD_BYTES, Connection
from headrace.kafka.domain import refuse_if_hidden, topic_settings
from headrace.kafka.layout import TopicPlan
from headrace.kafka.topics import Topics
from headrace.limits import RECORD_OVERHEAD_BYTES
from headrace_schemas.catalog import DomainRecord

_SIZE, _IN_SYNC = "max.message.bytes", "min.insync.replicas"


class Audit(NamedTuple):
    missing: list[str]
    problems: list[str]
    """Each with its remedy. The domain is unsafe or unusable until they are put right."""
    notes: list[str]
    max_payload_bytes: int


def audit(
    connection: Connection,
    cluster: ClusterMetadata,
    plans: list[TopicPlan],
    record: DomainRecord | None,
) -> Audit:
    topics = Topics(connection.settings.require_domain())
    missing = [plan.name for plan in plans if plan.name not in cluster.topics]
    refuse_if_hidden(connection, missing)
    present = [plan for plan in plans if plan.name in cluster.topics]
    settings = topic_settings(connection, [plan.name for plan in present]) if present else {}
    problems: list[str] = []
    notes: list[str] = []
    limits = [_payload_limit(MAX_RECORD_BYTES)]
    for plan in present:
        topic, actual = cluster.topics[plan.name], settings[plan.name]
        count = len(topic.partitions)
        if plan.name in (topics.commands, topics.history) and count != plan.partitions:
            problems.append(
                f"{plan.name} has {count} partitions, but the domain "
                f"{'was created with' if record else 'needs'} {plan.partitions}, and that cannot "
                f"change: {'restore the topic' if record else 'make the topic again'}"
            )
        if plan.name != topics.replies:  # Whoever misses a reply asks again.
            problems += safety.problems(plan.name, plan.required, actual, replicas_of(topic))
        problems += _unwritable(topic, actual)
        size = int(actual.get(_SIZE, CHUNK_BYTES + 1024))
        limits.append(_payload_limit(size))
        if size < CHUNK_BYTES + 1024 or (record and limits[-1] < record.max_payload_bytes):
            problems.append(f"{plan.name} has {_SIZE}={size}: set it to {MAX_RECORD_BYTES}")
        notes += _differences(plan, topic, actual)
    if min(limits) < limits[0]:
        notes.append(
            f"Payloads are limited to {min(limits):,} bytes, because a topic's {_SIZE} is less "
            f"than {MAX_RECORD_BYTES}"
        )
    if behind := [plan.name for plan in present if _lacks_a_replica(cluster.topics[plan.name])]:
        notes.append(
            f"A replica of {len(behind)} topic(s) is out of sync, so the loss of another broker "
            "could stop the domain: bring back the broker that is down"
        )
    return Audit(missing, problems, notes, min(limits))


def replicas_of(topic: TopicMetadata) -> int:
    return min((len(each.replicas) for each in topic.partitions.values()), default=0)


def _payload_limit(record_bytes: int) -> int:
    return record_bytes * 3 // 4 - RECORD_OVERHEAD_BYTES


def _lacks_a_replica(topic: TopicMetadata) -> bool:
    return any(len(each.isrs) < len(each.replicas) for each in topic.partitions.values())


def _unwritable(topic: TopicMetadata, actual: Mapping[str, str]) -> Iterator[str]:
    needed, replicas = int(actual.get(_IN_SYNC, "1")), replicas_of(topic)
    in_sync = min((len(it.isrs) * (it.leader >= 0) for it in topic.partitions.values()), default=0)
    if needed > replicas:
        yield f"{topic.topic} has {_IN_SYNC}={needed} and {replicas} replica(s): add replicas"
    elif needed > in_sync:
        yield (
            f"{topic.topic} takes no writes, with {in_sync} of the {needed} replicas in sync that "
            "it needs: bring back the brokers that are down"
        )


def _differences(plan: TopicPlan, topic: TopicMetadata, actual: Mapping[str, str]) -> Iterator[str]:
    if (replicas := replicas_of(topic)) < plan.replicas:
        yield f"{plan.name} has {replicas} replica(s), not {plan.replicas}"
    judged = {*plan.required, *safety.CLEAN_ELECTIONS, _SIZE}
    for name, value in plan.settings.items():
        if name not in actual:
            yield f"Kafka does not show {name} for {plan.name}: make sure that it is {value}"
        elif name not in judged and actual[name] != value:
            yield f"{plan.name} has {name}={actual[name]}, where the default is {value}"
