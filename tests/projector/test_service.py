"""The real projector on the real broker. The tests play the decider's part."""

import json
import signal
from contextlib import closing

import httpx
import pytest
from confluent_kafka import OFFSET_END, KafkaError, TopicPartition

from headrace.engine.log import FrameWriter, HistoryRecord, claim_record
from headrace.kafka.cursors import load_cursors
from headrace.kafka.domain import connect
from headrace.kafka.provision import provision
from headrace.kafka.sender import Outgoing, Sender
from headrace.views import read_status, read_step
from headrace_cli.broker import LocalBroker
from headrace_cli.claims import free_port
from projector.histories import ODD_IDS, PAYLOADS, Run, frame
from support.cluster import Cluster
from support.processes import PATIENCE_S, eventually

PARTITIONS = 2


class Rig:
    """A domain with nothing but its projector."""

    def __init__(self, brokers, folder):
        self.cluster = Cluster("support.greeter", brokers, folder)
        provision(self.cluster.settings, [], PARTITIONS)
        self.domain = connect(self.cluster.settings)
        self.topics = self.domain.topics
        self._sender = Sender(self.domain.connection, report_successes=True)
        self._ends = {}

    def append(self, records, partition=0):
        sent = self._sender.send(
            Outgoing(self.topics.history, each.value, each.key, partition) for each in records
        )
        assert not any(each.error for each in sent)
        self._ends[partition] = sent[-1].offset + 1
        return sent[-1].offset

    def claim(self, partition=0, **options):
        return FrameWriter(self.append([claim_record("test")], partition), **options)

    def write(self, writer, *entries, partition=0):
        self.append(writer.records(frame(*entries)), partition)

    def settle(self):
        """Wait until the projector has recorded that it published all that was appended."""
        with closing(self.domain.connection.consumer(self.topics.group("projector"))) as group:

            def published():
                cursors = load_cursors(self.domain, "projector", group, self._ends)
                return {partition: each.offset for partition, each in cursors.items()}

            eventually(lambda: published() == self._ends, "the projector to catch up")

    def read(self, topic):
        rules = {"enable.partition.eof": True}
        with closing(self.domain.connection.consumer("reader", rules)) as consumer:
            consumer.assign([TopicPartition(topic, each, 0) for each in range(PARTITIONS)])
            messages, ended = [], set()
            while len(ended) < PARTITIONS:
                message = consumer.poll(PATIENCE_S)
                if message.error() is None:
                    messages.append(message)
                else:
                    assert message.error().code() == KafkaError._PARTITION_EOF
                    ended.add(message.partition())
            return messages

    def statuses(self):
        """Each workflow id's statuses, in the order they were published."""
        found = {}
        for message in self.read(self.topics.status):
            event = read_status(message.value(), PAYLOADS)
            assert message.key().decode() == event.workflow_id
            found.setdefault(event.workflow_id, []).append(event.status)
        return found

    def get(self, path, **query):
        return httpx.get(f"{self.cluster.api_url}{path}", params=query, trust_env=False)

    def indexed(self):
        runs = self.get("/api/v1/runs", limit=1000).json()["runs"]
        return sorted((run["workflow_id"], run["status"]) for run in runs)


@pytest.fixture
def make_rig(tmp_path):
    rigs = []

    def make(brokers):
        rigs.append(Rig(brokers, tmp_path))
        return rigs[-1]

    yield make
    for service in (service for rig in rigs for service in rig.cluster.services):
        service.kill()
        print(service.log.read_text())


@pytest.fixture
def rig(make_rig, brokers):
    return make_rig(brokers)


def test_only_valid_frames_are_indexed_and_published(rig):
    projector = rig.cluster.add("projector")
    deposed = rig.claim(chunk_bytes=100)
    rig.write(deposed, *Run("split").whole("x" * 1000))
    rig.append(deposed.records(frame(*Run("torn").whole()))[:-1])
    owner = rig.claim()
    rig.write(deposed, *Run("zombie").whole())
    rig.append([HistoryRecord(b"junk", b"junk")])
    rig.write(owner, *Run("large").whole("y" * 3_000_000), Run("refused").reject())
    owner.records(frame())  # This one is lost, which voids the next.
    rig.write(owner, *Run("voided").whole())
    rig.settle()

    whole = ["running", "completed"]
    assert rig.statuses() == {"split": whole, "large": whole, "refused": ["rejected"]}
    assert rig.indexed() == [
        ("large", "completed"),
        ("refused", "rejected"),
        ("split", "completed"),
    ]
    assert rig.get("/api/v1/run", workflow_id="large").json()["result"] == "y" * 3_000_000
    steps = [read_step(each.value(), PAYLOADS) for each in rig.read(rig.topics.steps)]
    assert sorted((each.workflow_id, each.seq, each.outcome) for each in steps) == [
        ("large", 3, "completed"),
        ("split", 3, "completed"),
    ]
    assert projector.stop(signal.SIGINT) == 0
    assert "WARNING" not in projector.output and "Traceback" not in projector.output


def test_it_catches_up_and_a_rebuilt_index_repeats_no_status(rig):
    writers = [rig.claim(partition) for partition in range(PARTITIONS)]
    runs = [Run(name) for name in ODD_IDS]

    def write_all(entry):
        for number, run in enumerate(runs):
            rig.write(writers[number % PARTITIONS], entry(run), partition=number % PARTITIONS)

    write_all(Run.start)
    projector = rig.cluster.add("projector")
    assert rig.get("/readyz").status_code == 200
    assert rig.indexed() == sorted((name, "running") for name in ODD_IDS)
    assert projector.stop() == 0

    write_all(Run.complete)
    projector.delete_files()
    projector.restart()
    assert rig.indexed() == sorted((name, "completed") for name in ODD_IDS)
    assert rig.statuses() == {name: ["running", "completed"] for name in ODD_IDS}
    assert projector.stop() == 0

    # Kafka forgets the offsets of an idle group.
    [deleted] = rig.domain.connection.admin.delete_consumer_groups(
        [rig.topics.group("projector")]
    ).values()
    deleted.result()
    projector.delete_files()
    projector.restart()
    assert rig.statuses() == {name: ["running", "completed"] for name in ODD_IDS}


def test_kills_and_rebalances_under_load_lose_no_status(rig):
    projector = rig.cluster.add("projector")
    writers = [rig.claim(partition, chunk_bytes=300) for partition in range(PARTITIONS)]
    names = []

    def one_more():
        partition = len(names) % PARTITIONS
        names.append(f"order-{len(names)}")
        for entry in Run(names[-1]).whole():
            rig.write(writers[partition], entry, partition=partition)

    def load_until(process, text):
        eventually(lambda: one_more() or text in process.output, text)

    rival = rig.cluster.add("projector", wait=False)
    load_until(projector, "Another projector has 1 of the 2 partitions")
    load_until(rival, "is ready")
    assert rival.stop() == 0
    for delete in (False, True):
        rig.settle()
        for _ in range(20):
            one_more()
        assert projector.running
        projector.kill()
        if delete:
            projector.delete_files()
        projector.restart(wait=False)
        load_until(projector, "is ready")
    rig.settle()

    first_copies = {name: list(dict.fromkeys(seen)) for name, seen in rig.statuses().items()}
    assert first_copies == {name: ["running", "completed"] for name in names}
    assert rig.indexed() == sorted((name, "completed") for name in names)


def test_status_can_be_published_as_json(rig):
    rig.write(rig.claim(), *Run("order-7", tags=("vip",)).whole({"total": 10**30}))
    rig.cluster.add("projector", env={"HEADRACE_STATUS_FORMAT": "json"})
    closed = json.loads(rig.read(rig.topics.status)[-1].value())
    assert (closed["status"], closed["tags"]) == ("completed", ["vip"])
    assert (closed["result"], closed["at"]) == ({"total": 10**30}, "2026-01-01T12:00:00Z")
    assert json.loads(rig.read(rig.topics.steps)[0].value())["name"] == "charge"


def test_a_valid_frame_that_cannot_be_read_halts_it(rig):
    writer = rig.claim()
    rig.write(writer, *Run("before").whole())
    [record] = writer.records(frame())
    rig.append([record._replace(value=b"not avro")])
    rig.write(writer, *Run("after").whole())

    projector = rig.cluster.add("projector", wait=False)
    assert projector.wait() == 1
    assert "The valid frame at offset 2 of history partition 0" in projector.output
    assert "Traceback" not in projector.output
    assert rig.statuses() == {"before": ["running", "completed"]}


def test_a_cursor_outside_the_log_halts_it(rig):
    rig.write(rig.claim(), *Run("lost").whole())
    trimmed = [TopicPartition(rig.topics.history, 0, 1)]
    [answer] = rig.domain.connection.admin.delete_records(trimmed).values()
    answer.result()

    projector = rig.cluster.add("projector", wait=False)
    assert projector.wait() == 1
    assert "outside the log (1 to 2)" in projector.output
    assert "Traceback" not in projector.output


def test_records_deleted_from_under_it_halt_it(rig):
    writer = rig.claim()
    projector = rig.cluster.add("projector")
    projector.freeze()
    for name in ("fetched", "lost"):  # More than the fetch in flight can bring.
        rig.write(writer, *Run(name).whole("x" * 2_000_000))
    trimmed = [TopicPartition(rig.topics.history, 0, OFFSET_END)]
    [answer] = rig.domain.connection.admin.delete_records(trimmed).values()
    answer.result()

    projector.thaw()
    assert projector.wait() == 1
    assert "outside the log" in projector.output
    assert "Traceback" not in projector.output


def test_it_waits_out_an_outage_and_can_be_stopped_in_one(make_rig, tmp_path):
    folder, port = tmp_path / "kafka", free_port()
    with LocalBroker(folder, port) as broker:
        rig = make_rig(broker.address)
        projector = rig.cluster.add("projector")
        writer, run = rig.claim(), Run("patient")
        rig.write(writer, run.start())
        rig.settle()
    projector.wait_for("Trouble with Kafka")
    assert rig.indexed() == [("patient", "running")]

    with LocalBroker(folder, port):
        rig.write(writer, run.complete())
        eventually(lambda: rig.statuses() == {"patient": ["running", "completed"]})
    assert projector.stop() == 0
    assert "Traceback" not in projector.output and "ERROR" not in projector.output
