"""Reading the inbox from outside the decider."""

import time
from collections.abc import Iterator

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from headrace.kafka.clients import REQUEST_SECONDS
from headrace.kafka.domain import Domain
from headrace.kafka.subscription import position_of

_RULES = {"enable.partition.eof": True, "fetch.wait.max.ms": 10}


def read_inbox(domain: Domain, partition: int, offset: int) -> Iterator[bytes]:
    """What the partition holds now, from an offset on.

    Producers may use transactions here, so the last offset need not be a record's.
    """
    connection, topic = domain.connection, domain.topics.commands
    consumer = connection.consumer(domain.topics.group("scan"), _RULES)
    try:
        first, end = consumer.get_watermark_offsets(
            TopicPartition(topic, partition), REQUEST_SECONDS
        )
        offset = max(offset, first)
        consumer.assign([TopicPartition(topic, partition, offset)])
        deadline = time.monotonic() + 2 * REQUEST_SECONDS
        while offset < end:
            message = consumer.poll(0.1)
            error = None if message is None else message.error()
            if error is not None and error.code() == KafkaError._PARTITION_EOF:
                return
            if message is not None and error is None:
                yield message.value() or b""
                offset = position_of(message)[1] + 1
                deadline = time.monotonic() + 2 * REQUEST_SECONDS
            elif time.monotonic() > deadline:
                raise KafkaException(error or KafkaError(KafkaError._TIMED_OUT))
    except KafkaException as error:
        raise connection.unavailable(error) from None
    finally:
        consumer.close()
