import time
from contextlib import closing

import pytest
from confluent_kafka import KafkaException, Producer

from headrace.kafka.clients import Connection
from headrace.kafka.domain import Domain, connect
from headrace.kafka.lag import Lag, LagReader, QueueLag
from headrace_cli.claims import LOOPBACK, free_port
from support.processes import eventually

APP = "support.greeter"
START = '{"type": "start", "workflow_id": "%s", "workflow": "greet", "input": "Ada"}'


def test_lag_follows_the_work_from_the_inbox_to_a_queue_and_away(start_cluster):
    cluster = start_cluster(APP, roles=(), partitions=2, queues=["unread"])
    domain = connect(cluster.settings)
    idle, roles = QueueLag(0, 0, 0), ("decider", "router", "projector")
    none = dict.fromkeys(roles, 0)
    with closing(LagReader(domain)) as reader:
        assert reader.read() == Lag(none, {"default": idle, "unread": idle}, 0, none)

        producer = Producer({"bootstrap.servers": cluster.settings.brokers})
        for partition, age in [(0, 500), (0, 100), (1, 300)]:
            sent = int((time.time() - age) * 1000)
            topic = domain.topics.tasks("unread")
            producer.produce(topic, b"task", partition=partition, timestamp=sent)
        for name in "abc":
            producer.produce(domain.topics.commands, START % name, name)
        producer.flush()
        for lag in (reader.read(), reader.read()):
            assert lag.services == {**none, "decider": 3}
            assert lag.queues["unread"].backlog == 3
            assert 500 <= lag.queues["unread"].oldest_task_seconds < 1000

        cluster.start(["decider"])
        eventually(lambda: reader.read().services["decider"] == 0)
        behind = reader.read().services
        assert behind["router"] == behind["projector"] > 0

        cluster.start(["router", "projector"])
        eventually(lambda: reader.read().queues["default"].backlog == 3)
        cluster.start(["worker"])
        eventually(lambda: reader.read().queues["default"] == QueueLag(0, 0, 1))
        eventually(lambda: (it := reader.read()).services == none and all(it.members.values()))

    # What Kafka does to a group that has committed nothing for a week.
    cluster.projector.stop()
    group = domain.topics.group("projector")
    domain.connection.admin.delete_consumer_groups([group])[group].result()
    with closing(LagReader(domain)) as reader:
        assert reader.read().services["projector"] == 0


def test_an_open_transaction_holds_the_inbox_back_and_an_outage_raises(start_cluster):
    cluster = start_cluster(APP, roles=(), partitions=1)
    domain = connect(cluster.settings)
    foreign = Producer(
        {"bootstrap.servers": cluster.settings.brokers, "transactional.id": cluster.domain}
    )
    foreign.init_transactions()
    foreign.begin_transaction()
    for name in "ab":
        foreign.produce(domain.topics.commands, START % name, name)
    foreign.flush()
    with closing(LagReader(domain)) as reader:
        lag = reader.read()
        assert (lag.held_back, lag.services["decider"]) == (2, 0)
        foreign.commit_transaction()
        eventually(lambda: reader.read().held_back == 0)

    nowhere = cluster.settings.model_copy(update={"brokers": f"{LOOPBACK}:{free_port()}"})
    cut_off = Domain(**{**vars(domain), "connection": Connection(nowhere)})
    with pytest.raises(KafkaException):
        LagReader(cut_off).read()
