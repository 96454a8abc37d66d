"""The commands about what is on the wire. They import the SDK when they run."""

from headrace_cli.contract.commands import dead_letters, keys, schemas

COMMANDS = [dead_letters, keys, schemas]
