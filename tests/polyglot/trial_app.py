"""The example's app, and a workflow that calls any activity of TrialWorker.java."""

import runpy
from typing import Any

from pydantic import BaseModel

from headrace import ActivityRef, Context, Retry
from support.processes import ROOT

app = runpy.run_path(str(ROOT / "examples/polyglot.py"))["app"]


class Trial(BaseModel):
    activity: str
    input: Any = None
    max_attempts: int = 1


@app.workflow
async def trial(ctx: Context, call: Trial) -> Any:
    retry = Retry(max_attempts=call.max_attempts, delay=0.01)
    return await ctx.call(ActivityRef(call.activity), call.input, queue="trial", retry=retry)
