"""Assembles the commands into the `warmforge` program."""

import re
import sys
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from warmforge.cli import cache, debug, doctor, lint, operator, report, repro, setup, status, why
from warmforge.cli.common import fail
from warmforge.errors import UserError


class _RootCommand(TyperGroup):
    """Prints a `UserError` from any command as one line, and exits with 1."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            fail(str(error))


app = typer.Typer(
    cls=_RootCommand,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(operator.operator)
app.command()(operator.crds)
app.command()(operator.drain)
app.command()(why.why)
app.command()(status.status)
app.command()(doctor.doctor)
app.command()(lint.lint)
app.command()(report.report)
app.command()(repro.repro)
app.command()(debug.hold)
app.command()(debug.shell)
app.add_typer(setup.app, name="setup")
app.add_typer(cache.app, name="cache")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"warmforge {version('warmforge')}")
        raise typer.Exit


@app.callback()
def root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """GitHub Actions runners on Kubernetes for GPU and large builds, with persistent build caches."""


def with_leading_options_last(arguments: list[str]) -> list[str]:
    """Turns `-n ci status` into `status -n ci`, because kubectl users put these options before the command too."""
    count = 0
    while count < len(arguments) and (
        option := re.fullmatch(r"-n(.*)|--(?:namespace|context|kubeconfig)(=.*)?", arguments[count])
    ):
        count += 1 if option[1] or option[2] else 2
    end = arguments.index("--", count) if "--" in arguments[count:] else len(arguments)
    return [*arguments[count:end], *arguments[:count], *arguments[end:]]


def main() -> None:
    app(with_leading_options_last(sys.argv[1:]))
