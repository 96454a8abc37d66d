"""The commands that try code in this process. They import the SDK only when they run."""

from headrace_cli.checks.commands import replay, run

COMMANDS = [run, replay]
