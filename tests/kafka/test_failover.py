"""Processes that die, freeze, join and leave while runs are under way."""

import asyncio
import re

import psutil

from headrace import Client
from headrace.engine.log import claim_record
from headrace_schemas import events
from kafka.drills import Step, one_step, signed
from kafka.evidence import (
    APP,
    NEVER_MISSED,
    SOON_MISSED,
    History,
    open_gate,
    starts,
    statuses,
    until,
    write,
)
from kafka.load import Load


async def test_every_run_completes_once_though_every_process_is_killed(start_cluster):
    cluster = start_cluster(APP, roles=[])
    services = [cluster.add("projector", wait=False)]
    services += [
        cluster.add(role, env=SOON_MISSED, wait=False) for role in ("decider", "router", "worker")
    ]
    for service in services:
        service.wait_until_ready()

    async with Load(cluster) as load:
        for service in services:
            await load.progress()
            service.kill()
            service.delete_files()
            service.restart(wait=False)
        await load.progress()

    history = load.check_history()
    assert all(shape.count("C") >= 2 for shape in history.shape.values())

    def all_closed():
        found = statuses(cluster)
        return all(len(found[each]) >= 2 for each in load.paid) and found

    published = await until(all_closed, "every closing status")
    for workflow_id in load.paid:
        assert [(each.status, each.seq) for each in published[workflow_id]] == [
            ("running", 1),
            ("completed", len(history.events[workflow_id])),
        ]


async def test_nothing_that_a_deposed_decider_writes_counts(start_cluster):
    cluster = start_cluster(APP, roles=["router"], partitions=1)
    zombie = cluster.add("decider", env={"WHO": "zombie", **SOON_MISSED})

    def shape():
        return History(cluster).shape[0]

    async with Client(settings=cluster.settings) as client:
        # The workflow's own code sends the SIGSTOP, so the zombie has a decision in hand.
        contested = asyncio.create_task(client.execute(signed, True, workflow_id="contested"))
        process = psutil.Process(zombie.pid)
        await until(lambda: process.status() == psutil.STATUS_STOPPED, "the freeze")
        owner = cluster.add("decider", env={"WHO": "owner", **NEVER_MISSED}, wait=False)
        assert await contested == "owner"

        zombie.thaw()
        await until(lambda: "x" in shape(), "the zombie's stale frame")
        # A local step begins only once its frame is confirmed, here by reading past the stale one.
        assert await client.execute(signed, False, workflow_id="after") == "owner"
        assert re.search(r"CF+xF+$", shape())
        assert zombie.stop() == 0

        # What a decider writes if it freezes between being given a partition and claiming it.
        key, value = claim_record("a decider that woke up late")
        write(cluster, "history", value, key=key, partition=0)
        assert await client.execute(signed, False, workflow_id="reclaimed") == "owner"
        assert re.search(r"Cx+CF+$", shape())
        assert "another decider claimed it" in owner.output

    assert starts(cluster, "signed-by-zombie") == []
    assert starts(cluster, "signed-by-owner") == ["contested", "after", "reclaimed"]
    [call] = History(cluster).of("contested", events.ActivityScheduled)
    assert call.input.data == b'"owner"'


def partitions_of(service) -> list[str]:
    said = re.findall(r"ready, with partitions \[(.*)\]", service.output)
    return re.findall(r"\d+", said[-1]) if said else []


async def test_services_join_and_leave_under_load_without_using_up_an_attempt(start_cluster):
    cluster = start_cluster(APP, roles=["decider", "router", "worker"], env=NEVER_MISSED)
    first = list(cluster.services)

    async with Load(cluster) as load:
        await load.progress()
        await asyncio.to_thread(cluster.start, ["decider", "decider", "router", "worker"])
        deciders = cluster.all("decider")
        await until(
            lambda: all(partitions_of(each) for each in deciders + cluster.all("router")),
            "everybody to have a share",
        )
        for service in (*first, deciders[1]):
            await load.progress()
            assert await asyncio.to_thread(service.stop) == 0
        await load.progress()

    history = load.check_history()
    assert partitions_of(deciders[2]) == ["0", "1", "2", "3"]
    assert [error for each in load.paid for error in history.attempts_used_up(each)] == []


async def test_a_decider_that_stops_hands_back_a_local_step_that_will_not(start_cluster):
    cluster = start_cluster(APP, roles=["decider", "router"], partitions=1, env=NEVER_MISSED)
    async with Client(settings=cluster.settings) as client:
        run = await client.start(one_step, Step(activity="wait_locally_at", input="gate"))
        await until(lambda: starts(cluster, "gate"), "the step to begin")
        assert cluster.decider.stop() == 0
        open_gate(cluster, "gate")
        cluster.add("decider", env={"WHO": "heir"}, wait=False)
        assert await run.result() == "heir, attempt 1"
