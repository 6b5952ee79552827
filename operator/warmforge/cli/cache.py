"""`warmforge cache`: running and administering the shared cache."""

import ipaddress
import time
from pathlib import Path
from typing import Annotated

import typer

from warmforge.cli.common import duration, fail, max_size_bytes
from warmforge.cli.connect import connect
from warmforge.cli.output import Format, Output
from warmforge.protocol.repositories import is_full_name

app = typer.Typer(no_args_is_help=True, help="Run, use and administer the shared build cache.")

Directory = Annotated[Path, typer.Option("--dir", envvar="WARMFORGE_CACHE_DIR", help="The cache's folder.")]
KeyFile = Annotated[
    Path | None,
    typer.Option(
        envvar="WARMFORGE_CACHE_KEY_FILE", help="The key that signs tokens. Default: DIR/key, created on first use."
    ),
]
Repository = Annotated[str, typer.Option(help="The repository, as OWNER/REPO.")]


@app.command()
def serve(
    directory: Directory,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port for /v1/OWNER/REPO/... and /healthz.")] = 8090,
    max_size: Annotated[str, typer.Option(help="The size limit of --dir. A smaller disk lowers the limit.")] = "500Gi",
    host: Annotated[str, typer.Option(help="The IP address to listen on.")] = "0.0.0.0",
    key_file: KeyFile = None,
    public: Annotated[
        list[str] | None, typer.Option(help="Let anyone read the trusted entries of this OWNER/REPO. May be repeated.")
    ] = None,
    public_port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="A port to expose to the internet. It allows only anonymous reads."),
    ] = None,
    tls_port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="Like --port, but over TLS, with a certificate that agents pin."),
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="A port that serves only /metrics. --port serves /metrics too.")
    ] = None,
    bucket: Annotated[
        str | None,
        typer.Option(help="The bucket through which replicas share entries: s3://NAME/PREFIX or gs://NAME/PREFIX."),
    ] = None,
) -> None:
    """Serve the shared cache to agents, Bazel, sccache and ccache. Needs no cluster."""
    ports = {port: "--port"}
    for flag, number in (("--public-port", public_port), ("--tls-port", tls_port), ("--metrics-port", metrics_port)):
        if number and ports.setdefault(number, flag) != flag:
            fail(f"{flag} must be a port of its own, other than {ports[number]}.")
    if public_port and not public:
        fail("--public-port would serve nothing. Name a repository with --public OWNER/REPO.")
    try:
        ipaddress.ip_address(host)
    except ValueError:
        fail(f"--host {host!r} is not an IP address. Write one such as 127.0.0.1 or 0.0.0.0.")

    from warmforge.cache.server.service import CacheServerSettings, run
    from warmforge.telemetry import logs

    settings = CacheServerSettings(
        directory=directory,
        host=host,
        port=port,
        public_port=public_port,
        tls_port=tls_port,
        metrics_port=metrics_port,
        max_bytes=max_size_bytes(max_size),
        key_file=key_file,
        public=tuple(_repository("--public", name) for name in public or ()),
        bucket=bucket,
    )
    logs.configure()
    run(settings)


@app.command()
def token(
    directory: Directory,
    repository: Repository,
    write: Annotated[bool, typer.Option("--write", help="Let the token write the trusted scope.")] = False,
    pull_request: Annotated[
        int | None, typer.Option(min=1, max=10**18 - 1, help="Let the token read and write this pull request's scope.")
    ] = None,
    expires: Annotated[str, typer.Option(help="How long the token is valid.")] = "12h",
    key_file: KeyFile = None,
) -> None:
    """Print an expiring bearer token for one repository. By default it only reads the trusted scope."""
    from warmforge.cache.server.key import load_key
    from warmforge.protocol import grants
    from warmforge.protocol.scopes import TRUSTED, CacheAccess, pull_request_scope

    if write and pull_request:
        fail("A token writes one scope. Pass either --write (the trusted scope) or --pull-request, not both.")
    lifetime = duration(expires)
    if not lifetime:
        fail("--expires must be longer than zero, such as 12h.")
    own = pull_request_scope(pull_request) if pull_request else None
    access = CacheAccess(
        repository=_repository("--repository", repository),
        read=(own, TRUSTED) if own else (TRUSTED,),
        write=TRUSTED if write else own,
    )
    typer.echo(grants.issue(load_key(directory, key_file), access, time.time() + lifetime))


app.command()(connect)


@app.command()
def stats(
    directory: Directory,
    output: Output = Format.TEXT,
) -> None:
    """Show what the cache holds, by repository and scope, whether or not its server runs."""
    from warmforge.cache.server import control, display

    found = control.stats(directory)
    typer.echo(found.model_dump_json(indent=2) if output is Format.JSON else display.stats(found))


@app.command()
def purge(
    directory: Directory,
    repository: Repository,
    scope: Annotated[
        str | None, typer.Option(help="Purge only this scope: trusted, pr-7, run-123, or a ref such as refs/heads/dev.")
    ] = None,
) -> None:
    """Remove a repository's entries, from the bucket and all replicas too, whether or not the server runs."""
    from warmforge.cache.server import control, display
    from warmforge.cache.server.admin import PurgeTarget
    from warmforge.protocol.scopes import ref_scope

    name = _repository("--repository", repository)
    try:
        target = PurgeTarget(repository=name, scope=ref_scope(scope) if scope and scope.startswith("refs/") else scope)
    except ValueError:
        fail(
            f"--scope {scope!r} is not a scope. Write one that `warmforge cache stats` lists, such as trusted or pr-7."
        )
    typer.echo(display.purged(target, control.purge(directory, target)))


def _repository(flag: str, written: str) -> str:
    if not is_full_name(written):
        fail(f"{flag} {written!r} is not a repository. Write OWNER/REPO, such as acme/app.")
    return written.lower()
