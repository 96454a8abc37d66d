"""Those who follow a topic, and how they find their place again: router, client, subscriber."""

import asyncio

import pytest

from headrace import Client
from headrace.kafka.clients import Connection
from headrace.kafka.subscription import Subscription
from kafka.drills import added, doubled, two_signals
from kafka.evidence import APP, SOON_MISSED, admin, closing_status, read, uncommitted, until, write
from support.processes import PATIENCE_S, eventually


@pytest.fixture(scope="module")
def cluster(start_module_cluster):
    cluster = start_module_cluster(APP, roles=["projector", "decider", "worker"], partitions=2)
    cluster.add("router", env=SOON_MISSED)
    return cluster


@pytest.fixture
async def client(cluster):
    async with Client(settings=cluster.settings) as client:
        yield client


async def take(subscriber, count):
    async with asyncio.timeout(PATIENCE_S):
        changes = [await anext(subscriber) for _ in range(count)]
    return [(each.workflow_id, each.status) for each in changes]


def life_of(workflow_id):
    return [(workflow_id, "running"), (workflow_id, "completed")]


async def run_and_publish(cluster, client, workflow_id):
    await client.execute(doubled, 1, workflow_id=workflow_id)
    await closing_status(cluster, workflow_id)


async def test_a_subscriber_hears_what_happens_from_its_entry_or_from_the_start(cluster, client):
    await run_and_publish(cluster, client, "earlier")
    async with client.subscribe() as live, client.subscribe(from_start=True) as whole:
        await run_and_publish(cluster, client, "later")
        assert await take(live, 2) == life_of("later")
        heard = await take(whole, len(read(cluster, "status")))
        assert {*life_of("earlier"), *life_of("later")} <= set(heard)


async def test_a_group_goes_on_where_it_left_off(cluster, client):
    group = f"{cluster.domain}.audit"
    await run_and_publish(cluster, client, "before the group")
    async with client.subscribe(group=group):
        pass  # The group exists from now on, though it has read nothing.
    await run_and_publish(cluster, client, "first")
    async with client.subscribe(group=group) as changes:
        assert await take(changes, 1) == [("first", "running")]
    with pytest.raises(ZeroDivisionError):
        async with client.subscribe(group=group) as changes:
            assert await take(changes, 1) == [("first", "completed")]
            raise ZeroDivisionError
    async with client.subscribe(group=group) as changes:
        assert await take(changes, 1) == [("first", "completed")]
        await run_and_publish(cluster, client, "second")
        assert await take(changes, 2) == life_of("second")


async def test_a_client_that_hears_nothing_asks_again(cluster, client, monkeypatch):
    waiting = await client.start(two_signals)
    channel, lost = await client.channel(), set()
    hear = channel.hear

    def lose_the_first_for_each_address(replies):
        hear([each for each in replies if each.to in lost])
        lost.update(each.to for each in replies)

    monkeypatch.setattr(channel, "hear", lose_the_first_for_each_address)
    executed, started, _ = await asyncio.gather(
        client.execute(doubled, 4), client.start(doubled, 5), waiting.signal(added, 1)
    )
    monkeypatch.undo()
    await waiting.signal(added, 2)
    assert len(lost) == 3
    assert (executed, await started.result(), await waiting.result()) == (8, 10, [1, 2])


async def test_the_router_keeps_its_place_when_kafka_forgets_its_group(cluster, client):
    assert await client.execute(doubled, 1) == 2
    await until(lambda: not uncommitted(cluster, "router", "history"), "the router's commit")
    # It dies before any checkpoint, so the next has to write one for work that it did not do.
    cluster.router.restart()
    assert cluster.router.stop() == 0
    kafka, group = admin(cluster), f"{cluster.domain}.router"
    await until(lambda: not kafka.delete_consumer_groups([group])[group].exception(), "deletion")
    sent = len(read(cluster, "tasks.default"))

    cluster.router.restart()
    assert await client.execute(doubled, 2) == 4
    await until(lambda: not uncommitted(cluster, "router", "history"), "the router to catch up")
    assert len(read(cluster, "tasks.default")) == sent + 1


def test_a_partition_that_is_taken_and_given_back_within_one_read_loses_nothing(cluster):
    topic, assignments = f"{cluster.domain}.tasks.east", []

    def from_the_start(partitions):
        assignments.extend(partitions)
        return dict.fromkeys(partitions, 0)

    write(cluster, "tasks.east", b"only", partition=0)
    subscription = Subscription(
        Connection(cluster.settings), topic, f"{cluster.domain}.x", from_the_start, lambda *_: None
    )
    try:
        eventually(lambda: subscription.read(0.1, 10), "the record")
        # One long read sees the revocation, the new assignment and its first fetch.
        subscription.consumer.unsubscribe()
        subscription.join()
        again = subscription.read(3, 10) or eventually(lambda: subscription.read(0.1, 10))
        assert [each.value() for each in again] == [b"only"]
        assert sorted(assignments) == [0, 0, 1, 1]
    finally:
        subscription.close()


async def test_runs_finish_while_the_projector_is_down(cluster, client):
    assert cluster.projector.stop() == 0
    async with client.subscribe() as changes:
        assert await client.execute(doubled, 3, workflow_id="unseen") == 6
        cluster.projector.restart(wait=False)
        assert await take(changes, 2) == life_of("unseen")
