"""Commands from any producer, good and bad, small and large."""

import asyncio
import json
import zlib

import pytest
from confluent_kafka import Producer

from headrace import Client, PayloadTooLargeError, RunStalledError
from headrace.kafka.partitioning import partitioner
from headrace.limits import MAX_PAYLOAD_BYTES
from headrace_schemas import events, wire
from kafka.drills import Step, added, buggy, doubled, one_step, reversed_thrice
from kafka.evidence import (
    APP,
    History,
    closing_status,
    config,
    dead_letters,
    statuses,
    until,
    write,
)
from support.processes import PATIENCE_S

PARTITIONS = 4
home = partitioner(PARTITIONS)


@pytest.fixture(scope="module")
def cluster(start_module_cluster):
    return start_module_cluster(APP, partitions=PARTITIONS)


@pytest.fixture
async def client(cluster):
    async with Client(settings=cluster.settings) as client:
        yield client


def command(type, workflow_id, **fields) -> bytes:
    return json.dumps({"type": type, "workflow_id": workflow_id, **fields}).encode()


def start(workflow_id, input=21, workflow="doubled") -> bytes:
    return command("start", workflow_id, workflow=workflow, input=input)


def ids_at_home_on(partition, prefix):
    return (name for number in range(1000) if home(name := f"{prefix}-{number}") == partition)


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
async def test_a_json_start_works_wherever_it_lands(cluster, codec):
    producer = Producer({**config(cluster), "compression.type": codec, "linger.ms": 50})
    topic, names = f"{cluster.domain}.commands", [f"{codec}-{number}" for number in range(12)]
    assert any(zlib.crc32(each.encode()) % PARTITIONS != home(each) for each in names[:6])
    for name in names[:6]:
        producer.produce(topic, start(name), key=name)
    for name in names[6:9]:
        producer.produce(topic, start(name))
    for name in names[9:]:
        producer.produce(topic, start(name), partition=(home(name) + 1) % PARTITIONS)
    assert producer.flush(PATIENCE_S) == 0
    assert [(await closing_status(cluster, name)).result for name in names] == [42] * 12


async def test_only_a_committed_transaction_counts(cluster):
    producer = Producer({**config(cluster), "transactional.id": cluster.domain})
    producer.init_transactions(PATIENCE_S)
    aborted, committed = next(ids_at_home_on(0, "aborted")), next(ids_at_home_on(0, "committed"))
    for name, end in (
        (aborted, producer.abort_transaction),
        (committed, producer.commit_transaction),
    ):
        producer.begin_transaction()
        producer.produce(f"{cluster.domain}.commands", start(name), partition=0)
        assert producer.flush(PATIENCE_S) == 0
        end(PATIENCE_S)
    assert (await closing_status(cluster, committed)).result == 42
    assert aborted not in History(cluster).events


async def test_signals_that_overtake_a_forwarded_start_wait_for_it(cluster):
    name, producer = "overtaken", Producer(config(cluster))
    topic = f"{cluster.domain}.commands"
    producer.produce(
        topic, start(name, None, "two_signals"), partition=(home(name) + 1) % PARTITIONS
    )
    for value in 1, 2:
        producer.produce(
            topic, command("signal", name, name="added", input=value), partition=home(name)
        )
    assert producer.flush(PATIENCE_S) == 0
    assert (await closing_status(cluster, name)).result == [1, 2]


@pytest.mark.parametrize(
    ("record", "error", "rejected_id"),
    [
        (b"\xff\x00 not a command", "InvalidCommand", None),
        (wire.MAGIC + b"from the future", "InvalidCommand", None),
        (None, "InvalidCommand", None),
        (start("bad-input", "twenty"), "InvalidInput", "bad-input"),
        (start("bad-name", workflow="tripled"), "UnknownWorkflow", "bad-name"),
        (start("bad\nid"), "InvalidCommand", "bad\\nid"),
    ],
    ids=["junk", "unknown schema", "tombstone", "input", "workflow", "id"],
)
async def test_a_bad_record_is_rejected_and_the_partition_moves_on(
    cluster, client, record, error, rejected_id
):
    write(cluster, "commands", record, partition=home("bad-input"))
    [letter] = await until(
        lambda: [
            each
            for each in dead_letters(cluster)
            if each.workflow_id == (rejected_id or "")
            and (rejected_id or each.record.data == (record or b""))
        ],
        "the dead letter",
    )
    assert letter.error.type == error
    if rejected_id:
        status = await closing_status(cluster, rejected_id)
        assert (status.status, status.error.type) == ("rejected", error)
    behind = next(ids_at_home_on(letter.partition, f"behind-{letter.offset}-{letter.partition}"))
    assert await client.execute(doubled, 2, workflow_id=behind) == 4


async def test_a_queue_that_does_not_exist_fails_its_step_with_the_remedy(client):
    result = await client.execute(one_step, Step(activity="who", queue="north"))
    assert result.startswith("failed: QueueUnavailable")
    assert "--queue north" in result


async def test_payloads_of_the_full_size_travel_in_frames_of_many_records(cluster, client):
    text = "ab" * ((MAX_PAYLOAD_BYTES - len('""')) // 2)
    with pytest.raises(PayloadTooLargeError):
        await client.start(reversed_thrice, text + "c")
    # Compared first, because pytest would take minutes to show the difference.
    is_right = await client.execute(reversed_thrice, text, workflow_id="large") == text[::-1]
    is_published = (await closing_status(cluster, "large")).result == text[::-1]
    assert is_right and is_published
    assert "p" * 15 + "F" in History(cluster).shape[home("large")]


async def test_broken_code_stalls_only_its_run_until_a_decider_has_the_fix(cluster, client):
    ids = ids_at_home_on(0, "stall")
    spinning = await client.start(buggy, "spin", workflow_id=next(ids))
    raising = await client.start(buggy, "raise", workflow_id=next(ids))
    for run, error in (spinning, "WorkflowBlocked"), (raising, "KeyError"):
        with pytest.raises(RunStalledError, match=error):
            await run.result()
        await run.signal(added, 40)
    assert await client.execute(doubled, 2, workflow_id=next(ids)) == 4

    runs = spinning, raising
    results = asyncio.gather(*(each.result(wait_out_stalls=True) for each in runs))
    assert cluster.decider.stop() == 0
    cluster.add("decider", env={"WHO": "fixed"}, wait=False)
    assert await results == [42, 42]
    for run in runs:
        assert len(History(cluster).of(run.workflow_id, events.ActivityScheduled)) == 1
        published = await until(
            lambda run=run: statuses(cluster)[run.workflow_id][3:] and statuses(cluster), "status"
        )
        story = [each.status for each in published[run.workflow_id]]
        assert story == ["running", "stalled", "running", "completed"]
