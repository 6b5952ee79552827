"""`warmforge cache connect`: using the shared cache from a contributor's machine."""

from pathlib import Path
from typing import Annotated

import typer

from warmforge.cli.common import max_size_bytes
from warmforge.workstation.addresses import PROXY_PORT
from warmforge.workstation.compilers import CompilerCache


def connect(
    url: Annotated[str, typer.Argument(help="The repository's cache: https://HOST/v1/OWNER/REPO.")],
    image_digest: Annotated[
        str | None, typer.Option(help="The digest of the CI image that you build in, sha256:... Bazel needs it.")
    ] = None,
    token: Annotated[
        str | None,
        typer.Option(
            envvar="WARMFORGE_CACHE_TOKEN", help="A token from `warmforge cache token`, if the cache is not public."
        ),
    ] = None,
    checkout: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Your checkout's root. Default: this folder.")
    ] = None,
    compiler: Annotated[
        CompilerCache, typer.Option(help="The cache.compiler setting of the pool that builds the project.")
    ] = CompilerCache.CCACHE,
    relocatable: Annotated[
        bool, typer.Option("--relocatable", help="Pass this if the project's pool sets cache.relocatable.")
    ] = False,
    programs: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="A copy of the ccache folder of Warmforge's image. Default: download ccache.",
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The proxy's port on 127.0.0.1.")] = PROXY_PORT,
    directory: Annotated[
        Path | None,
        typer.Option(
            "--dir", help="Where to keep build results. Default: a folder for each URL under ~/.cache/warmforge."
        ),
    ] = None,
    max_size: Annotated[str, typer.Option(help="The size limit of --dir.")] = "10Gi",
    ca_file: Annotated[
        Path | None, typer.Option(help="PEM certificates to trust instead of the system's, for a private CA.")
    ] = None,
) -> None:
    """Build on this machine with CI's cache. Runs a loopback proxy, prints the tools' settings, and never uploads."""
    from warmforge.workstation.connect import ConnectOptions, run_proxy

    options = ConnectOptions(
        url=url,
        image_digest=image_digest,
        token=(token or "").strip(),
        checkout=(checkout or Path()).resolve(),
        compiler=compiler,
        relocatable=relocatable,
        programs=programs,
        port=port,
        directory=directory,
        max_bytes=max_size_bytes(max_size),
        ca_file=ca_file,
    )
    run_proxy(options, show=typer.echo, warn=lambda message: typer.echo(f"warning: {message}", err=True))
