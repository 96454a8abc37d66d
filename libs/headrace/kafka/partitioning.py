"""Which inbox partition owns a workflow id."""

from collections.abc import Callable

from confluent_kafka import murmur2

from headrace.kafka.sender import Outgoing
from headrace.kafka.topics import Topics
from headrace_schemas import wire
from headrace_schemas.commands import Addressed


def partitioner(partitions: int) -> Callable[[str], int]:
    """The same choice as Java's producer makes for a record keyed by the id."""
    return lambda workflow_id: murmur2(workflow_id.encode(), partitions)


def command_record(topics: Topics, command: Addressed) -> Outgoing:
    return Outgoing(topics.commands, wire.encode(command), command.workflow_id.encode())
