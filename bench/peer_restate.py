"""Restate: a single-node server, and a Python deployment behind an ASGI server."""

from __future__ import annotations

import contextlib
import platform
import sys
import uuid
from collections.abc import AsyncIterator
from importlib.metadata import version

import aiohttp
import restate

from stack import HOST, Item, Job, Options, Stack, System, free_ports, increment, install, spread

VERSIONS = {
    "restate-server": "1.8.1",
    **{name: version(name) for name in ("restate-sdk", "granian", "hypercorn")},
}
DEFAULTS = {
    "concurrency": "128",
    "asgi": "granian",
    "workers": "1",
    "partitions": "1",
    "journal_retention": "1d",
}
TUNED: dict[str, dict[str, str]] = {}
CONFIG = """
base-dir = "data"
node-name = "bench"
listen-mode = "tcp"
bind-ip = "{host}"
advertised-host = "{host}"
bind-address = "{host}:{node}"
disable-telemetry = true
disable-prometheus = true
log-filter = "warn"
default-num-partitions = {partitions}
default-journal-retention = "{journal_retention}"

[admin]
bind-address = "{host}:{admin}"
disable-web-ui = true

[ingress]
bind-address = "{host}:{ingress}"

[worker.storage]
rocksdb-disable-statistics = true

[log-server]
rocksdb-disable-statistics = true
rocksdb-disable-wal-fsync = false
"""

steps = restate.Service("Steps")
flow = restate.Workflow("Flow")


@steps.handler()
async def step(_: restate.Context, item: Item) -> Item:
    return increment(item)


async def local_step(item: Item) -> Item:
    return increment(item)


@flow.main()
async def run(ctx: restate.WorkflowContext, job: Job) -> list[int]:
    if job["shape"] == "fanout":
        calls = [ctx.service_call(step, item) for item in spread(job)]
        return [(await call)["n"] for call in calls]
    item, results = job["item"], []
    for _ in range(job["steps"]):
        if job["shape"] == "local":
            item = await ctx.run_typed("step", local_step, item=item)
        else:
            item = await ctx.service_call(step, item)
        results.append(item["n"])
    return results


app = restate.app([steps, flow])


def start_server(stack: Stack, ports: dict[str, int], options: Options) -> None:
    # The package that `@restatedev/restate-server` wraps, without the wrapper's install analytics.
    arch = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
    package, pinned = f"@restatedev/restate-server-linux-{arch}", VERSIONS["restate-server"]
    npm = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
    prefix = install(
        f"restate-server-{pinned}", lambda to: [*npm, "--prefix", to, f"{package}@{pinned}"]
    )
    binary = prefix / "node_modules" / package / "bin" / "restate-server"
    config = stack.folder / "restate.toml"
    config.write_text(CONFIG.format(host=HOST, **ports, **options))
    stack.spawn("server", [binary, "--no-logo", "--config-file", config], {"DO_NOT_TRACK": "1"})


def start_worker(stack: Stack, port: int, options: Options) -> None:
    flags = {
        "granian": f"--host {HOST} --port {port} --interface asginl --http 2 --no-ws"
        " --loop uvloop --backlog 4096 --backpressure 32768",
        "hypercorn": f"--bind {HOST}:{port} --worker-class uvloop",
    }[options["asgi"]]
    command = [sys.executable, "-m", options["asgi"], "--workers", options["workers"]]
    stack.spawn("worker", [*command, *flags.split(), "peer_restate:app"])


@contextlib.asynccontextmanager
async def start(stack: Stack, options: Options) -> AsyncIterator[System]:
    ports = dict(zip(("node", "admin", "ingress", "worker"), free_ports(4), strict=True))
    url = {name: f"http://{HOST}:{port}" for name, port in ports.items()}
    start_server(stack, ports, options)
    start_worker(stack, ports["worker"], options)

    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None),
        raise_for_status=True,
    ) as http:

        async def register() -> None:
            async with http.post(f"{url['admin']}/deployments", json={"uri": url["worker"]}):
                pass

        async def submit(job: Job) -> list[int]:
            target = f"{url['ingress']}/Flow/{uuid.uuid4().hex}/run"
            async with http.post(target, json=job) as response:
                results: list[int] = await response.json()
                return results

        await stack.until(register)
        await stack.until(
            lambda: submit({"shape": "chain", "steps": 1, "item": {"n": 0, "pad": ""}})
        )
        yield System(submit)
