"""Prints tables and JSON. Markup and control characters are disabled, because job names come from untrusted users."""

import json
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warmforge.telemetry.words import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, typer.Option("--output", "-o", help="Print text for people, or JSON for programs.")]


def print_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=2))


def console() -> "Console":
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 10_000)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    from rich.table import Column, Table

    made = Table(*(Column(name.upper(), overflow="fold") for name in header), box=None, pad_edge=False)
    for row in rows:
        made.add_row(*("-" if cell is None else printable(cell) for cell in row))
    return made
