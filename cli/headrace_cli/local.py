"""The commands for one's own machine: `dev` and `broker`."""

from pathlib import Path

import click

from headrace_cli.options import (
    DEFAULT_DATA,
    DEFAULT_HTTP_PORT,
    DEFAULT_KAFKA_PORT,
    FOLDER,
    PORT,
    brokers_option,
    domain_option,
)
from headrace_cli.services import app_and_settings


@click.command(context_settings={"show_default": True})
@click.argument("target", metavar="APP")
@click.option("--data", type=FOLDER, metavar="DIR", default=DEFAULT_DATA, help="Holds all state.")
@click.option(
    "--kafka-port", type=PORT, metavar="N", default=DEFAULT_KAFKA_PORT, help="The local Kafka's."
)
@click.option(
    "--http-port", type=PORT, metavar="N", default=DEFAULT_HTTP_PORT, help="The HTTP API's."
)
@brokers_option
@domain_option
def dev(
    target: str,
    data: Path,
    kafka_port: int,
    http_port: int,
    brokers: str | None,
    domain: str | None,
) -> None:
    """Run everything an app needs, until Ctrl-C.

    Starts Kafka (unless brokers are configured), the three services and a worker for all of the
    app's queues. Started again on the same folder, it carries on where it stopped.

    \b
    Example:
      headrace dev shop.py
    """
    from headrace_cli.dev.stack import run_stack
    from headrace_cli.processes import until_stopped

    with until_stopped():
        app, settings = app_and_settings(target, brokers, domain)
        run_stack(target, app, settings, data, kafka_port, http_port)


@click.command(context_settings={"show_default": True})
@click.option(
    "--data", type=FOLDER, metavar="DIR", default=DEFAULT_DATA / "kafka", help="Holds the topics."
)
@click.option("--port", type=PORT, metavar="N", default=DEFAULT_KAFKA_PORT, help="On 127.0.0.1.")
def broker(data: Path, port: int) -> None:
    """Run a one-node Apache Kafka, until Ctrl-C.

    It listens on loopback only and syncs every append to disk. It needs Java 17 or newer; Kafka
    itself is fetched on first use.

    \b
    Example:
      headrace broker --data .headrace/kafka --port 9092
    """
    from headrace_cli.broker import LocalBroker, kafka_version
    from headrace_cli.processes import until_stopped

    with until_stopped(), LocalBroker(data, port) as kafka:
        click.echo(f"Kafka {kafka_version()} is ready on {kafka.address}, with its data in {data}.")
        kafka.process.wait()
        kafka.check()


COMMANDS = [dev, broker]
