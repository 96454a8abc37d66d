import signal
import socket
from pathlib import Path

import psutil
import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from headrace_cli.claims import LOOPBACK, free_port
from support.processes import PATIENCE_S, Process, eventually, has_ended, headrace, only_error


def append(address: str, topic: str, value: bytes) -> None:
    producer = Producer({"bootstrap.servers": address})
    outcomes = []
    producer.produce(topic, value, on_delivery=lambda error, _: outcomes.append(error))
    producer.flush(PATIENCE_S)
    assert outcomes == [None]


def read(address: str, topic: str, count: int) -> list[bytes]:
    with Consumer({"bootstrap.servers": address, "group.id": "reader"}) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return [message.value() for message in consumer.consume(count, PATIENCE_S)]


def java_of(broker: Process) -> psutil.Process:
    broker.wait_for("is ready on")
    [java] = psutil.Process(broker.pid).children()
    return java


def test_records_outlive_a_kill_and_java_does_not(spawn):
    first, second = free_port(), free_port()
    broker = spawn("broker", "--data", "données & co", "--port", first)
    java = java_of(broker)
    admin = AdminClient({"bootstrap.servers": f"{LOOPBACK}:{first}"})
    admin.create_topics([NewTopic("orders", 1)])["orders"].result()
    del admin
    append(f"{LOOPBACK}:{first}", "orders", b"before")

    broker.kill()
    eventually(lambda: has_ended(java), "Java to end")

    broker = spawn("broker", "--data", "données & co", "--port", second)
    java = java_of(broker)
    append(f"{LOOPBACK}:{second}", "orders", b"after")
    assert read(f"{LOOPBACK}:{second}", "orders", 2) == [b"before", b"after"]

    assert broker.stop(signal.SIGINT) == 0
    assert has_ended(java)


def test_it_keeps_to_loopback_and_its_folder_and_reports_its_death(spawn, tmp_path):
    broker = spawn("broker", "--data", "kafka", "--port", free_port())
    java = java_of(broker)
    listening = [c.laddr.ip for c in java.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == [LOOPBACK, LOOPBACK]  # The broker and the controller: no JMX.

    rival = headrace("broker", "--data", "kafka", "--port", free_port(), cwd=tmp_path)
    assert "is in use by another headrace process" in only_error(rival)

    java.kill()
    assert broker.wait() == 1
    assert "Kafka was killed by signal 9" in broker.output


def test_every_append_is_synced(brokers):
    admin = AdminClient({"bootstrap.servers": brokers})
    [answer] = admin.describe_configs([ConfigResource("broker", "1")]).values()
    assert answer.result()["log.flush.interval.messages"].value == "1"


def test_a_misspelt_topic_is_not_created(brokers):
    producer = Producer({"bootstrap.servers": brokers, "allow.auto.create.topics": True})
    topic = producer.list_topics("misspelt", timeout=PATIENCE_S).topics["misspelt"]
    assert topic.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
    assert "misspelt" not in producer.list_topics(timeout=PATIENCE_S).topics


def test_a_port_in_use_names_the_flag(tmp_path):
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        error = only_error(headrace("broker", "--port", port, cwd=tmp_path))
    assert f"Port {port} is in use" in error
    assert "--port" in error


def test_a_data_folder_that_cannot_be_made_names_the_flag(tmp_path):
    (tmp_path / "file").touch()
    result = headrace("broker", "--data", "file/kafka", "--port", free_port(), cwd=tmp_path)
    assert "Pick another with --data" in only_error(result)


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        (None, "none was found"),
        ("""echo 'openjdk version "11.0.2" 2019-01-15' >&2""", "is Java 11"),
        ("""echo 'java version "1.8.0_402"' >&2""", "is Java 8"),
        ("echo 'Unable to locate a Java Runtime.' >&2; exit 1", "does not run"),
    ],
)
def test_unusable_java_gets_a_remedy(tmp_path: Path, script, problem):
    if script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)
    env = {"PATH": str(tmp_path), "JAVA_HOME": ""}
    error = only_error(headrace("broker", "--port", free_port(), cwd=tmp_path, env=env))
    assert "Kafka needs Java 17 or newer" in error
    assert problem in error
    assert "Install one" in error
