"""`warmforge cache connect`: a contributor's way to the shared cache."""

import base64
import hashlib
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import unquote, urlsplit

import typer

from warmforge.cli import compilers
from warmforge.cli.common import fail
from warmforge.cli.compilers import CompilerCache
from warmforge.protocol.pod import workspace_of

if TYPE_CHECKING:
    from warmforge.cache.client.connections import Tunnel

PROXY_PORT = 17381

_PATH = re.compile(r"(?:/[\w.~-]+)*/v1/([a-z0-9_][a-z0-9_-]{0,99}/(?!\.\.?$)[a-z0-9._-]{1,100})", re.ASCII | re.I)
_DIGEST = re.compile(r"(?:(?:.*@)?sha256:)?([0-9a-f]{64})")


def connect(
    url: Annotated[str, typer.Argument(help="The repository's cache: https://HOST/v1/OWNER/REPO.")],
    image_digest: Annotated[
        str | None, typer.Option(help="The digest of the CI image that you build in, sha256:... Bazel needs it.")
    ] = None,
    token: Annotated[
        str | None, typer.Option(envvar="WARMFORGE_CACHE_TOKEN", help="For a cache that is not public.")
    ] = None,
    checkout: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Your checkout's root. Default: this folder.")
    ] = None,
    compiler: Annotated[
        CompilerCache, typer.Option(help="The cache.compiler of the pool that builds the project.")
    ] = CompilerCache.CCACHE,
    relocatable: Annotated[bool, typer.Option("--relocatable", help="If that pool has cache.relocatable.")] = False,
    programs: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="A copy of the image's ccache folder. Default: download one."),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The proxy's port on 127.0.0.1.")] = PROXY_PORT,
    directory: Annotated[
        Path | None, typer.Option("--dir", help="Keeps results. Default: one per URL under ~/.cache/warmforge.")
    ] = None,
    max_size: Annotated[str, typer.Option(help="The most that --dir holds.")] = "10Gi",
    ca_file: Annotated[
        Path | None, typer.Option(help="PEM certificates to trust instead of the system's, for a private CA.")
    ] = None,
) -> None:
    """Build on this machine with CI's cache. Runs a loopback proxy, prints the tools' settings, and never uploads."""
    import ssl

    from warmforge.cli.cache import _size

    url, repository = parse_url(url)
    digest = _DIGEST.fullmatch(image_digest or "")
    if image_digest and not digest:
        fail(f"--image-digest {image_digest!r} is not a digest. Write sha256: and 64 hex digits, or IMAGE@sha256:...")
    token = (token or "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        fail("The token has characters that no token has. Copy it again from `warmforge cache token`.")
    try:
        tls = ssl.create_default_context(cafile=ca_file) if ca_file else None
    except OSError as error:
        fail(f"--ca-file {ca_file} is not a readable file of PEM certificates: {error.strerror}.")
    max_bytes = _size(max_size)
    tools = compilers.cache_home() / compilers.tools_folder_name(port)
    if compiler is CompilerCache.SCCACHE and not compilers.find_sccache(tools):
        fail("--compiler=sccache needs sccache on PATH. Install the version that CI has: pip install sccache==0.16.0")

    from warmforge.cache.client import proxy

    settings = proxy.Settings(
        url=url,
        repository=repository,
        salt=digest[1] if digest else "",
        port=port,
        directory=directory or _default_directory(url, repository),
        max_bytes=max_bytes,
        tls=tls,
        tunnel=_tunnel(url),
        token=token,
    )
    address, checkout = f"http://{proxy.HOST}:{port}", (checkout or Path()).resolve()
    programs = programs or _programs()

    def announce() -> None:
        if programs:  # only now that the port is ours, and so its folder of tools
            compilers.install(tools, programs, address, compiler, relocatable)
            place = _relocatable_advice(checkout) if relocatable else _path_advice(checkout, url, tools, image_digest)
            typer.echo(f"{_compiler_settings(tools, address, compiler)}\n{place}\n")
        typer.echo(_bazel_settings(address, bool(digest)))

    try:
        proxy.run(settings, announce)
    except proxy.CannotStart as problem:
        fail(str(problem))


def parse_url(written: str) -> tuple[str, str]:
    """The URL in its plain form, and its repository."""
    form = "Write https://HOST/v1/OWNER/REPO, such as https://cache.example.com/v1/acme/app."
    try:
        parts = urlsplit(written)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        fail(f"The URL's host or port is malformed. {form}")
    if "@" in parts.netloc:
        fail("The URL must not hold credentials. Pass the token in WARMFORGE_CACHE_TOKEN.")
    if parts.scheme not in ("http", "https") or not has_host or not re.fullmatch(r"[!-~]+", parts.netloc):
        fail(f"{written!r} is not an http or https URL. {form}")
    path = _PATH.fullmatch(parts.path.rstrip("/"))
    if path is None or parts.query or parts.fragment:
        fail(f"{written!r} does not end in /v1/OWNER/REPO. {form}")
    return f"{parts.scheme}://{parts.netloc}{path[0]}", path[1].lower()


def _tunnel(url: str) -> "Tunnel | None":
    from urllib.request import getproxies, proxy_bypass

    from warmforge.cache.client.connections import Tunnel

    written = getproxies().get("https", "").strip()
    if not written or not url.startswith("https:") or proxy_bypass(urlsplit(url).netloc):
        return None
    try:
        parts = urlsplit(written if "://" in written else f"http://{written}")
        port = parts.port or 80
    except ValueError:
        parts = None
    if parts is None or parts.scheme != "http" or not parts.hostname:
        fail("HTTPS_PROXY must be http://[USER:PASSWORD@]HOST:PORT. Correct it, or add the cache's host to NO_PROXY.")
    login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
    return Tunnel(parts.hostname, port, f"Proxy-Authorization: Basic {login}\r\n" if parts.username else "")


def _programs() -> Path | None:
    """Bazel needs none of them, so the proxy runs without."""
    if sys.platform != "linux":
        return None  # CI's objects are for Linux
    try:
        return compilers.find_programs()
    except Exception as error:  # rattler's errors have no common class
        fix = "To build with CI's compiles, try again online or pass --programs."
        typer.echo(f"warning: Could not download ccache from conda-forge: {error}\n{fix}", err=True)
        return None


def _compiler_settings(tools: Path, proxy: str, compiler: CompilerCache) -> str:
    variables = compilers.variables(str(tools), proxy, compiler)
    return "\n".join(
        [
            '# C, C++ and CUDA: in the shell that builds. CMake and Meson need no more; give Make CXX="ccache g++".',
            *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
            f'export PATH={shlex.quote(f"{tools}/bin")}:"$PATH"',
        ]
    )


def _relocatable_advice(checkout: Path) -> str:
    return f"export WARMFORGE_CHECKOUT={shlex.quote(str(checkout))}"


def _path_advice(checkout: Path, url: str, tools: Path, image: str | None) -> str:
    """An object holds the paths that it was compiled at, so only a build at the same paths may have it."""
    workspace = workspace_of(url.rpartition("/")[2])
    volumes = [f"--volume={checkout}:{workspace}", f"--volume={tools}:{tools}:ro", f"--workdir={workspace}"]
    commands = [
        ["docker", "run", "--rm", "-it", "--network=host", *volumes, image if image and "@" in image else "CI_IMAGE"],
        ["sudo", "mount", "--mkdir", "--bind", str(checkout), workspace],
    ]
    in_docker, in_place = (shlex.join(command).replace("\n", "?") for command in commands)
    return f"""
# These compiles hit only at CI's path, {workspace}. Start that shell in CI's image:
#   {in_docker} bash
# Or, if you are in that image already:
#   {in_place} && cd {workspace}"""


def _bazel_settings(proxy: str, has_digest: bool) -> str:
    no_digest = "" if has_digest else "# Without --image-digest, Bazel finds none of CI's results.\n"
    return f"""\
# Bazel: in ~/.bazelrc. Before Bazel 9, CI too must use the last line, or PATH makes every key differ.
{no_digest}build --remote_cache={proxy}/bazel
build --remote_download_outputs=all
build --incompatible_strict_action_env

# A hit needs CI's compiler and flags. Leave this running while you build; Ctrl-C stops it."""


def _default_directory(url: str, repository: str) -> Path:
    return compilers.cache_home() / f"{repository.replace('/', '-')}-{hashlib.sha256(url.encode()).hexdigest()[:8]}"
