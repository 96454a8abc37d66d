"""Probes and restarts, on a Kafka of this module's own, which a test may freeze."""

import asyncio
import os
import signal
import time

import pytest

from headrace import Client
from headrace_cli.broker import LocalBroker
from headrace_cli.claims import LOOPBACK, free_port
from support.cluster import ROLES, Cluster
from support.processes import eventually, only_error
from telemetry import watched
from telemetry.collector import add_probed, ask, scrape, total

APP = "telemetry.watched"
STUCK_AFTER = 3
OK = (200, "ok")


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with LocalBroker(tmp_path_factory.mktemp("kafka"), free_port()) as kafka:
        yield kafka


@pytest.fixture(scope="module")
def brokers(kafka):
    return kafka.address


@pytest.fixture(scope="module")
def cluster(start_module_cluster):
    cluster = start_module_cluster(APP, roles=(), env={"HEADRACE_STUCK_AFTER": str(STUCK_AFTER)})
    for service in [add_probed(cluster, role) for role in ROLES]:
        until_ready(service)
    return cluster


@pytest.fixture
async def client(cluster):
    async with Client(watched.app, settings=cluster.settings) as client:
        yield client


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


def until_ready(service):
    eventually(lambda: ask(service, "/readyz") == OK, f"{service.log.stem} to be ready")


def stay_alive(*services):
    """For longer than a loop may stand still."""
    until = time.monotonic() + 1.5 * STUCK_AFTER
    while time.monotonic() < until:
        assert {it.role: ask(it, "/healthz") for it in services} == {it.role: OK for it in services}
        time.sleep(0.2)


def test_probes_answer_while_there_is_no_kafka(tmp_path):
    cluster = Cluster(APP, f"{LOOPBACK}:{free_port()}", tmp_path)
    try:
        for service in [add_probed(cluster, role) for role in ROLES]:
            eventually(lambda it=service: "headrace_ready" in ask(it, "/metrics")[1])
            assert ask(service, "/healthz") == OK
            assert ask(service, "/readyz") == (503, "starting or restoring")
            assert total(scrape(service), "headrace_ready") == 0
            assert ask(service, "/other")[0] == 404
        cluster.env = cluster.router.env
        assert "its own HEADRACE_HEALTH_PORT" in only_error(cluster.run("router"))
    finally:
        for service in cluster.services:
            service.kill()


async def test_a_stuck_decider_is_noticed(cluster, client, fifo):
    running = asyncio.create_task(client.execute(watched.hold, ["decider", str(fifo)]))
    stuck = (503, "stuck: main thread")
    await asyncio.to_thread(eventually, lambda: ask(cluster.decider, "/healthz") == stuck)
    assert ask(cluster.decider, "/readyz") == stuck
    fifo.write_text("")
    await running
    assert ask(cluster.decider, "/healthz") == OK


async def test_a_stuck_event_loop_is_noticed(cluster, client, fifo):
    run = await client.start(watched.hold, ["trap", str(fifo)])
    eventually(lambda: ask(cluster.worker, "/healthz") == (503, "stuck: event loop"))
    fifo.write_text("")
    await run.result()
    until_ready(cluster.worker)


async def test_an_activity_may_block_the_event_loop(cluster, client, fifo):
    run = await client.start(watched.hold, ["hog", str(fifo)])
    cluster.worker.wait_for("hogging")
    stay_alive(cluster.worker)
    fifo.write_text("")
    await run.result()


async def test_an_outage_is_not_a_stuck_loop(cluster, client, kafka):
    runs = [asyncio.create_task(client.execute(watched.load, n / 1000)) for n in range(200)]
    await runs[0]
    kafka.process.send_signal(signal.SIGSTOP)
    try:
        stay_alive(*cluster.services)
    finally:
        kafka.process.send_signal(signal.SIGCONT)
    await asyncio.gather(*runs)


async def test_a_draining_worker_is_alive_and_not_ready(cluster, client, fifo):
    worker, run = cluster.worker, await client.start(watched.hold, ["linger", str(fifo)])
    worker.wait_for("lingering")
    os.kill(worker.pid, signal.SIGTERM)
    eventually(lambda: ask(worker, "/readyz") == (503, "draining"))
    assert ask(worker, "/healthz") == OK
    fifo.write_text("")
    await run.result()
    assert worker.wait() == 0
    worker.restart()


async def test_a_rolling_restart_fails_no_run_and_uses_up_no_attempt(cluster, client):
    results, rolling = [], True

    async def keep_busy(seconds):
        while rolling:
            results.append(await client.execute(watched.load, seconds))

    def roll():
        for service in [add_probed(cluster, role) for role in ("decider", "router", "worker")]:
            until_ready(service)
        for service in cluster.services:
            eventually(lambda seen=len(results): len(results) > seen + 5, "more runs")  # noqa: B008
            assert service.stop() == 0, service.log.stem
            service.spawn()
            until_ready(service)

    # Steps too quick for a lease, steps that take one, and local ones that outlast a hand-over.
    lanes = [asyncio.create_task(keep_busy(seconds)) for seconds in (0.02, 0.1, 0.7, 2.0) * 4]
    try:
        await asyncio.to_thread(roll)
    finally:
        rolling = False
    await asyncio.gather(*lanes)

    assert {tuple(attempts) for attempts in results} == {(1, 1, 1)}
