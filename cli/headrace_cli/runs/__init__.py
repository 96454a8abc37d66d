"""The commands that operate runs. They import the SDK when they run, so `--help` is quick."""

from headrace_cli.runs.acting import cancel, result, signal, start, terminate
from headrace_cli.runs.looking import describe, history, list_runs, watch

COMMANDS = [start, result, signal, cancel, terminate, list_runs, describe, history, watch]
