"""Where the demo runs, and how it shows progress."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, Protocol

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from sandbox.images import Images

NAMESPACE = "warmforge-demo"


class Client(Protocol):
    def __call__(self, *args: str | Path, input: str | None = None, check: bool = True) -> CompletedProcess[str]: ...


@dataclass(frozen=True)
class Stage:
    """A cluster that is ready for the demo: it has the images, reports a GPU, and has an empty `NAMESPACE`."""

    kubectl: Client
    helm: Client
    images: Images
    pod_template: dict[str, Any]
    listen_on: str  # the address on which this process must listen
    reached_at: str  # the host at which pods then reach this process


@contextmanager
def step(console: Console, title: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner, then the time taken. Yields a function that says what is going on."""
    started = time.monotonic()
    detail = TextColumn("{task.fields[detail]}", style="dim", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = SpinnerColumn(), TextColumn(title, markup=False), TimeElapsedColumn(), detail
    live = console.is_terminal
    if not live:
        console.print(f"  {title} ...", markup=False)
    with Progress(*columns, console=console, transient=True, expand=True, disable=not live) as progress:
        task = progress.add_task(title, detail="")
        yield lambda text: progress.update(task, detail=text)
    console.print(f"[green]✓[/] {title} [dim]{time.monotonic() - started:.0f} s[/]")
