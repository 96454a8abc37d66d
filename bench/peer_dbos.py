"""DBOS: PostgreSQL, and Python processes that embed the library.

DBOS has no server to submit to: an application calls a workflow from its own request handler.
Here that handler is a line of JSON over a loopback socket, the cheapest stand-in for one.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import json
import os
import shutil
import socketserver
import subprocess
import sys
from collections.abc import AsyncIterator
from importlib.metadata import version

import psycopg
from dbos import DBOS

from stack import (
    HOST,
    Item,
    Job,
    Options,
    Stack,
    System,
    conda_create,
    free_ports,
    increment,
    install_conda,
    spread,
)

VERSIONS = {"postgresql": "18.6", "dbos": version("dbos")}
DEFAULTS = {
    "concurrency": "64",
    "workers": "2",
    "queue_poll": "0.05",
    "result_poll": "0.25",
    "pool": "8",
    "pre_ping": "0",
}
TUNED: dict[str, dict[str, str]] = {
    "latency": {"workers": "1", "queue_poll": "0.001", "result_poll": "0.001"},
    "loop": {"workers": "1", "queue_poll": "0.001", "result_poll": "0.001"},
    "latency-local": {"workers": "1", "queue_poll": "1"},
    "chain-local": {"concurrency": "8", "queue_poll": "1"},
    "fanout": {"result_poll": "0.05"},
}
POSTGRES = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": "512MB",
    "max_wal_size": "4GB",
    "max_connections": "300",
    "jit": "off",
}
QUEUE = "bench"
settings = dict(DEFAULTS)


@DBOS.step()
def local_step(item: Item) -> Item:
    return increment(item)


@DBOS.workflow()
def queued_step(item: Item) -> Item:
    return increment(item)


@DBOS.workflow()
def flow(job: Job) -> list[int]:
    poll = float(settings["result_poll"])
    if job["shape"] == "fanout":
        handles = [DBOS.enqueue_workflow(QUEUE, queued_step, item) for item in spread(job)]
        return [handle.get_result(polling_interval_sec=poll)["n"] for handle in handles]
    item, results = job["item"], []
    for _ in range(job["steps"]):
        if job["shape"] == "local":
            item = local_step(item)
        else:
            handle = DBOS.enqueue_workflow(QUEUE, queued_step, item)
            item = handle.get_result(polling_interval_sec=poll)
        results.append(item["n"])
    return results


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self) -> None:
        for line in self.rfile:
            self.wfile.write(json.dumps(flow(json.loads(line))).encode() + b"\n")


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 1024


def serve(database: str, port: int) -> None:
    DBOS(
        config={
            "name": "bench",
            "system_database_url": database,
            "sys_db_pool_size": int(settings["pool"]),
            "db_engine_kwargs": {"pool_pre_ping": settings["pre_ping"] == "1"},
            "executor_id": str(port),
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )
    DBOS.launch()
    DBOS.register_queue(
        QUEUE,
        polling_interval_sec=float(settings["queue_poll"]),
    )
    Server((HOST, port), Handler).serve_forever()


def start_postgres(stack: Stack, port: int) -> None:
    package = ("postgresql", VERSIONS["postgresql"])
    data = stack.folder / "data"
    data.mkdir()
    user = "nobody" if os.geteuid() == 0 else None
    if user:  # PostgreSQL refuses to run as root, and others cannot read root's cache.
        stack.folder.chmod(0o711)
        shutil.chown(data, user)
        prefix = stack.folder / "postgresql"
        subprocess.run(conda_create(prefix, *package), check=True, stdout=sys.stderr)
    else:
        prefix = install_conda(*package)
    subprocess.run(
        [
            prefix / "bin" / "initdb",
            "-U",
            "bench",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            data,
        ],
        check=True,
        cwd=stack.folder,
        user=user,
        stdout=subprocess.DEVNULL,
    )
    flags = [f"--{name}={value}" for name, value in {**POSTGRES, "port": port}.items()]
    stack.spawn("server", [prefix / "bin" / "postgres", "-D", data, *flags], user=user)


@contextlib.asynccontextmanager
async def start(stack: Stack, options: Options) -> AsyncIterator[System]:
    postgres, *ports = free_ports(1 + int(options["workers"]))
    database = f"postgresql://bench@{HOST}:{postgres}/postgres"
    start_postgres(stack, postgres)
    await stack.until(lambda: asyncio.to_thread(lambda: psycopg.connect(database).close()))

    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
    turns = itertools.cycle(ports)

    async def connect(port: int) -> None:
        idle.append(await asyncio.open_connection(HOST, port, limit=2**24))

    async def submit(job: Job) -> list[int]:
        if not idle:
            await connect(next(turns))
        reader, writer = connection = idle.pop()
        writer.write(json.dumps(job).encode() + b"\n")
        results: list[int] = json.loads(await reader.readline())
        idle.append(connection)
        return results

    for port in ports:
        stack.spawn("worker", [sys.executable, __file__, database, str(port), json.dumps(options)])
        await stack.until(functools.partial(connect, port))
    try:
        yield System(submit)
    finally:
        for _, writer in idle:
            writer.close()


if __name__ == "__main__":
    settings.update(json.loads(sys.argv[3]))
    serve(sys.argv[1], int(sys.argv[2]))
