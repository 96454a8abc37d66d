"""Starting a run's code, and replaying it to where its history ends."""

import itertools
from collections.abc import Iterable

from headrace.app import App
from headrace.engine.journaled import INPUTS, INTENTS
from headrace.engine.runs import Run
from headrace.errors import ErrorInfo
from headrace.payloads import Payloads
from headrace.workflow.context import Context
from headrace.workflow.execution import Ending, Execution
from headrace_schemas.common import Payload
from headrace_schemas.events import Event


def replayed(app: App, payloads: Payloads, run: Run, now: int, new_inputs: int) -> Execution:
    """`new_inputs` counts those at the end of the run's journal that its code has never seen."""
    execution = Execution(app, run, payloads)
    execution.decision_time = now
    # How far a stalled run got shows only in what it asked for.
    replay(app, run, execution, new_inputs if run.stall is None else run.inputs)
    return execution


def replay(
    app: App, run: Run, execution: Execution, new_inputs: int, unrecorded: Iterable[Event] = ()
) -> None:
    workflow = app.workflows.find(run.info.workflow, run.info.version)
    if workflow is None:
        message = (
            f"The decider has no version {run.info.version} of {run.info.workflow}. "
            "Deploy that version again, beside the newer ones."
        )
        execution.stall(ErrorInfo("MissingCode", message))
        return
    execution.failures = workflow.failures

    async def main(input: Payload) -> None:
        signature = workflow.signature
        arguments = signature.arguments(execution.open(input, signature.input))
        result = await workflow.function(Context(app, execution), *arguments)
        execution.end(Ending("completed", execution.payloads.encode(result, signature.output)))

    inputs = (entry for entry in run.journal if type(entry[1]) in INPUTS)
    intents = (event for _, event in run.journal if type(event) in INTENTS)
    execution.replay(main, inputs, itertools.chain(intents, unrecorded), run.inputs - new_inputs)
