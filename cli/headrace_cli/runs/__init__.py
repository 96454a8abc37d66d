"""The commands that operate runs. They import the SDK when they run, so `--help` is quick."""

from headrace_cli.runs.acting import cancel, result, signal, start, terminate
from headrace_cli.runs.asking import query, update
from headrace_cli.runs.looking import describe, history, list_runs, watch
from headrace_cli.runs.tokens import complete_task, fail_task

COMMANDS = [
    *(start, result, signal, query, update, cancel, terminate, complete_task, fail_task),
    *(list_runs, describe, history, watch),
]
