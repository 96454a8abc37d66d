"""Reading all of a history partition, outside any group."""

import time
from collections.abc import Iterator

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from headrace.engine.log import FrameReader
from headrace.engine.state import State
from headrace.engine.store import MemoryStore
from headrace.kafka.clients import REQUEST_SECONDS
from headrace.kafka.domain import Domain
from headrace.kafka.subscription import position_of, read_batch
from headrace_schemas.history import Frame


def read_to_end(domain: Domain, topic: str, partition: int) -> Iterator[Message]:
    """The records that a partition without transactions holds now. For one-shot commands."""
    connection = domain.connection
    consumer = connection.consumer(domain.topics.group("scan"), {"fetch.wait.max.ms": 10})
    try:
        position = TopicPartition(topic, partition)
        offset, end = consumer.get_watermark_offsets(position, REQUEST_SECONDS)
        consumer.assign([TopicPartition(topic, partition, offset)])
        while offset < end:
            deadline = time.monotonic() + 2 * REQUEST_SECONDS
            while not (messages := read_batch(connection, consumer, 0.1, 200)):
                if time.monotonic() > deadline:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            yield from messages
            offset = position_of(messages[-1])[1] + 1
    except KafkaException as error:
        raise connection.unavailable(error) from None
    finally:
        consumer.close()


def read_frames(domain: Domain, partition: int) -> Iterator[Frame]:
    reader = FrameReader(partition)
    for message in read_to_end(domain, domain.topics.history, partition):
        frame = reader.read(position_of(message)[1], message.key(), message.value())
        if frame is not None:
            yield frame


def read_states(domain: Domain) -> Iterator[State]:
    """Each partition as its decider has it, one at a time."""
    for partition in range(domain.partitions):
        state = State(MemoryStore())
        for frame in read_frames(domain, partition):
            state.apply_frame(frame)
        yield state
