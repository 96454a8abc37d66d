"""The commands that start, steer and await runs. They talk to Kafka, not to the HTTP API."""

from __future__ import annotations

from typing import IO, TYPE_CHECKING, Any

import click

from headrace_cli.options import brokers_option, domain_option, settings_from
from headrace_cli.runs.shared import (
    EXIT_NO_RESULT,
    EXIT_STALLED,
    asynchronous,
    duration,
    id_argument,
    input_file_option,
    input_option,
    json_option,
    read_input,
    request_id_option,
    run_id_option,
    version_option,
)
from headrace_cli.runs.terminal import as_json, say

if TYPE_CHECKING:
    from headrace import Client, RunHandle
    from headrace_schemas.commands import IfOpen

reason_option = click.option("--reason", default="", help="Why, for the run's history.")


def open_client(brokers: str | None, domain: str | None) -> Client:
    from headrace import Client

    settings = settings_from(brokers=brokers, domain=domain)
    return Client(settings.require_domain(), settings=settings)


@click.command()
@click.argument("workflow")
@click.option("--id", "workflow_id", metavar="ID", help="The workflow id.  [default: a random one]")
@input_option
@input_file_option
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="A tag to find it by. Repeats.")
@version_option
@click.option(
    "--if-open",
    type=click.Choice(["join", "reject", "queue", "replace"]),
    default="join",
    help="If the id has an open run. join needs the same workflow and input.  [default: join]",
)
@click.option("--no-reuse", is_flag=True, help="Refuse an id whose run has closed.")
@click.option("--delay", type=duration, metavar="TIME", help="Begin later: 90s, 5m, 2h or 7d.")
@click.option("--timeout", type=duration, metavar="TIME", help="The longest that the run may take.")
@request_id_option
@click.option("--wait", is_flag=True, help="Wait for the result, as `headrace result` does.")
@json_option
@brokers_option
@domain_option
@asynchronous
async def start(
    workflow: str,
    workflow_id: str | None,
    text: str | None,
    file: IO[bytes] | None,
    tags: tuple[str, ...],
    version: int | None,
    if_open: IfOpen,
    no_reuse: bool,
    delay: float | None,
    timeout: float | None,
    request_id: str | None,
    wait: bool,
    for_scripts: bool,
    brokers: str | None,
    domain: str | None,
) -> None:
    """Start a run of a workflow.

    \b
    Example:
      headrace start checkout --id order-7 --input '{"site": "ams"}' --wait
    """
    from headrace import WorkflowRef

    value = read_input(text, file)
    async with open_client(brokers, domain) as client:
        run = await client.start(
            WorkflowRef[Any, Any](workflow, version=version or 0),
            value,
            workflow_id=workflow_id,
            tags=tags,
            if_open=if_open,
            reuse_id=not no_reuse,
            delay=delay or 0,
            timeout=timeout,
            request_id=request_id,
        )
        if not for_scripts:
            say(f"Started {run.workflow_id} (run {run.run_id})", err=wait)
        elif not wait:
            say(as_json(ids_of(run)))
        code = await _report_end(run, for_scripts) if wait else 0
    raise click.exceptions.Exit(code)


@click.command()
@id_argument
@run_id_option
@json_option
@brokers_option
@domain_option
@asynchronous
async def result(
    workflow_id: str, run_id: str | None, for_scripts: bool, brokers: str | None, domain: str | None
) -> None:
    """Wait for a run to end, and print its result.

    Exits with 3 if the run closed without a result, and with 4 if it is stalled.

    \b
    Example:
      headrace result order-7
    """
    async with open_client(brokers, domain) as client:
        code = await _report_end(client.get_handle(workflow_id, run_id), for_scripts)
    raise click.exceptions.Exit(code)


@click.command()
@id_argument
@click.argument("name")
@input_option
@input_file_option
@run_id_option
@request_id_option
@json_option
@brokers_option
@domain_option
@asynchronous
async def signal(
    workflow_id: str,
    name: str,
    text: str | None,
    file: IO[bytes] | None,
    run_id: str | None,
    request_id: str | None,
    for_scripts: bool,
    brokers: str | None,
    domain: str | None,
) -> None:
    """Send a signal to an open run.

    \b
    Example:
      headrace signal order-7 approved --input true
    """
    value = read_input(text, file)
    async with open_client(brokers, domain) as client:
        run = client.get_handle(workflow_id, run_id)
        await run.signal(name, value, request_id=request_id)
    say(as_json(ids_of(run)) if for_scripts else f"Sent {name} to {workflow_id}")


@click.command()
@id_argument
@reason_option
@run_id_option
@request_id_option
@json_option
@brokers_option
@domain_option
@asynchronous
async def cancel(
    workflow_id: str,
    reason: str,
    run_id: str | None,
    request_id: str | None,
    for_scripts: bool,
    brokers: str | None,
    domain: str | None,
) -> None:
    """Ask a run to stop, letting it clean up.

    \b
    Example:
      headrace cancel order-7 --reason "the customer rang"
    """
    async with open_client(brokers, domain) as client:
        run = client.get_handle(workflow_id, run_id)
        await run.cancel(reason, request_id=request_id)
    say(as_json(ids_of(run)) if for_scripts else f"Asked {workflow_id} to stop")


@click.command()
@id_argument
@reason_option
@run_id_option
@request_id_option
@json_option
@brokers_option
@domain_option
@asynchronous
async def terminate(
    workflow_id: str,
    reason: str,
    run_id: str | None,
    request_id: str | None,
    for_scripts: bool,
    brokers: str | None,
    domain: str | None,
) -> None:
    """Close a run at once, with no clean-up.

    \b
    Example:
      headrace terminate order-7 --reason "a duplicate of order-6"
    """
    async with open_client(brokers, domain) as client:
        run = client.get_handle(workflow_id, run_id)
        await run.terminate(reason, request_id=request_id)
    say(as_json(ids_of(run)) if for_scripts else f"Terminated {workflow_id}")


def ids_of(run: RunHandle[Any]) -> dict[str, Any]:
    return {"workflow_id": run.workflow_id, "run_id": run.run_id or None}


async def _report_end(run: RunHandle[Any], for_scripts: bool) -> int:
    """Returns the exit code."""
    from headrace.errors import RunFailedError, RunStalledError

    try:
        value = await run.result()
    except (RunFailedError, RunStalledError) as problem:
        status = problem.status if isinstance(problem, RunFailedError) else "stalled"
        if for_scripts:
            end = {"run_id": problem.run_id, "status": status, "result": None}
            say(as_json({**ids_of(run), **end, "error": vars(problem.error)}))
        else:
            say(str(problem), err=True)
        return EXIT_STALLED if status == "stalled" else EXIT_NO_RESULT
    completed = {**ids_of(run), "status": "completed", "result": value, "error": None}
    say(as_json(completed if for_scripts else value))
    return 0
