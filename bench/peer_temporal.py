"""Temporal: the development server on SQLite, and a Python worker."""

from __future__ import annotations

import asyncio
import contextlib
import json
import sys
import uuid
from collections.abc import AsyncIterator
from datetime import timedelta
from importlib.metadata import version

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from stack import (
    HOST,
    Item,
    Job,
    Options,
    Stack,
    System,
    free_ports,
    increment,
    install_conda,
    spread,
)

VERSIONS = {"temporalio-cli": "1.7.0", "temporalio": version("temporalio")}
DEFAULTS = {
    "concurrency": "16",
    "journal_mode": "WAL",
    "synchronous": "FULL",
    "gogc": "400",
    "raise_limits": "1",
    "partitions": "1",
    "sandbox": "0",
    "pollers": "8",
    "slots": "200",
    "debug_mode": "0",  # Runs workflow tasks inline, without their 2 s limit.
    "eager_activities": "1",
    "eager_start": "1",  # Needs the worker to run in the client's process.
}
TUNED: dict[str, dict[str, str]] = {"chain-local": {"concurrency": "32"}}
RAISED_LIMITS = (
    "frontend.rps",
    "frontend.namespaceRPS",
    "frontend.namespaceCount",
    "frontend.persistenceMaxQPS",
    "history.rps",
    "history.persistenceMaxQPS",
    "history.transferProcessorMaxPollRPS",
    "matching.rps",
    "matching.persistenceMaxQPS",
    "limit.numPendingActivities.error",
    "limit.historyCount.error",
)
QUEUE = "bench"
TIMEOUT = timedelta(minutes=10)


@activity.defn
async def step(item: Item) -> Item:
    return increment(item)


@workflow.defn
class Flow:
    @workflow.run
    async def run(self, job: Job) -> list[int]:
        if job["shape"] == "fanout":
            calls = [
                workflow.execute_activity(step, item, start_to_close_timeout=TIMEOUT)
                for item in spread(job)
            ]
            return [item["n"] for item in await asyncio.gather(*calls)]
        item, results = job["item"], []
        for _ in range(job["steps"]):
            if job["shape"] == "local":
                item = await workflow.execute_local_activity(
                    step, item, start_to_close_timeout=TIMEOUT
                )
            else:
                item = await workflow.execute_activity(step, item, start_to_close_timeout=TIMEOUT)
            results.append(item["n"])
        return results


def make_worker(client: Client, options: Options) -> Worker:
    pollers, slots = PollerBehaviorSimpleMaximum(int(options["pollers"])), int(options["slots"])
    passthrough = SandboxRestrictions.default.with_passthrough_all_modules()
    return Worker(
        client,
        task_queue=QUEUE,
        workflows=[Flow],
        activities=[step],
        workflow_runner=SandboxedWorkflowRunner(restrictions=passthrough)
        if options["sandbox"] == "1"
        else UnsandboxedWorkflowRunner(),
        workflow_task_poller_behavior=pollers,
        activity_task_poller_behavior=pollers,
        max_concurrent_workflow_tasks=slots,
        max_concurrent_activities=slots,
        max_concurrent_local_activities=slots,
        disable_eager_activity_execution=options["eager_activities"] != "1",
        debug_mode=options["debug_mode"] == "1",
    )


def start_server(stack: Stack, port: int, options: Options) -> None:
    binary = install_conda("temporalio-cli", VERSIONS["temporalio-cli"]) / "bin" / "temporal"
    dynamic: dict[str, int | bool] = {
        "frontend.enableServerVersionCheck": False,
        "system.enableActivityEagerExecution": True,
        "system.enableEagerWorkflowStart": True,
        "matching.numTaskqueueReadPartitions": int(options["partitions"]),
        "matching.numTaskqueueWritePartitions": int(options["partitions"]),
    }
    if options["raise_limits"] == "1":
        dynamic |= dict.fromkeys(RAISED_LIMITS, 1_000_000)
    command = [str(binary), "server", "start-dev", "--headless", "--ip", HOST, "--port", str(port)]
    command += ["--db-filename", "temporal.db", "--disable-config-file", "--disable-config-env"]
    for pragma in ("journal_mode", "synchronous"):
        command += ["--sqlite-pragma", f"{pragma}={options[pragma]}"]
    for key, value in dynamic.items():
        command += ["--dynamic-config-value", f"{key}={json.dumps(value)}"]
    stack.spawn(
        "server", command, {"GOGC": options["gogc"], "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    )


@contextlib.asynccontextmanager
async def start(stack: Stack, options: Options) -> AsyncIterator[System]:
    [port] = free_ports(1)
    address = f"{HOST}:{port}"
    start_server(stack, port, options)

    async def ready() -> None:
        await (await Client.connect(address)).count_workflows()

    await stack.until(ready)
    client = await Client.connect(address)
    eager = options["eager_start"] == "1"

    async def submit(job: Job) -> list[int]:
        return await client.execute_workflow(
            Flow.run,
            job,
            id=uuid.uuid4().hex,
            task_queue=QUEUE,
            task_timeout=timedelta(minutes=2),
            request_eager_start=eager,
        )

    if eager:
        async with make_worker(client, options):
            yield System(submit)
    else:
        stack.spawn("worker", [sys.executable, __file__, address, json.dumps(options)])
        yield System(submit)


async def serve(address: str, options: Options) -> None:
    await make_worker(await Client.connect(address), options).run()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1], json.loads(sys.argv[2])))
