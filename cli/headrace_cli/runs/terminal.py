"""Output. Ids, payloads and error text are other people's, and must not steer the terminal."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import click


def harmless(text: str) -> str:
    """Escape what is not printable as JSON would, so that a line of JSON keeps its meaning."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)


def say(line: str, *, err: bool = False) -> None:
    click.echo(harmless(line), err=err)


def as_json(value: Any, width: int | None = None) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if width is None else cut(text, width)


def cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def local_time(moment: datetime) -> str:
    try:
        moment = moment.astimezone()
    except (OverflowError, ValueError):  # A timer set for the end of time stays in UTC.
        return moment.isoformat(" ", "seconds")
    return moment.replace(tzinfo=None).isoformat(" ", "milliseconds")


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns that are never wrapped or cut, so that an id can be copied."""
    from rich.cells import cell_len, set_cell_size

    cells = [[harmless(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(set_cell_size, row, widths)).rstrip())
