"""`warmforge cache connect`: runs a read-only proxy to the shared cache, and installs the compiler launcher."""

import hashlib
import re
import ssl
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from warmforge.agent import compile_notes
from warmforge.agent.build_report import EndFindings, report_build
from warmforge.agent.uncached import BuildOutputs, find_outputs
from warmforge.cache.client import proxy
from warmforge.cache.client.aiohttp_transport import proxy_from_environment
from warmforge.cache.counts import HitCounts
from warmforge.cache.http.rsgi import Reply, Request
from warmforge.errors import UserError
from warmforge.protocol.messages import ToolCounts
from warmforge.workstation import compilers, instructions
from warmforge.workstation.addresses import parse_url
from warmforge.workstation.compilers import CompilerCache

_DIGEST = re.compile(r"(?:(?:.*@)?sha256:)?([0-9a-f]{64})")
# What a cause usually means on a contributor's machine.
_HINTS = {
    "new": "If CI has built these files, build at CI's path, and in a build folder of the same name.",
    "compiler": "To get CI's compiler, build in CI's image.",
    "unreached": "The shell that builds needs the `export` lines that this command printed.",
}


@dataclass(frozen=True, slots=True)
class ConnectOptions:
    """The command's flags. `warmforge cache connect --help` describes them."""

    url: str
    image_digest: str | None
    token: str
    checkout: Path
    compiler: CompilerCache
    relocatable: bool
    programs: Path | None
    port: int
    directory: Path | None
    max_bytes: int
    ca_file: Path | None


def run_proxy(options: ConnectOptions, show: Callable[[str], None], warn: Callable[[str], None]) -> None:
    """Runs until interrupted. Once the proxy listens, passes the settings for the user's tools to `show`."""
    settings = _proxy_settings(options)
    tools = compilers.cache_home() / compilers.tools_folder_name(options.port)
    if options.compiler is CompilerCache.SCCACHE and not compilers.find_sccache(tools):
        raise UserError(
            "--compiler=sccache needs sccache on PATH. Install the version that CI has: pip install sccache==0.16.0"
        )
    address = f"http://{proxy.HOST}:{options.port}"
    programs = options.programs or _programs(warn)

    def announce() -> None:
        # The tools folder is named after the port, so it is safe to replace only once this process holds the port.
        if programs:
            compilers.install(tools, programs, address, options.compiler, options.relocatable)
            if options.relocatable:
                paths = instructions.relocatable_advice(options.checkout)
            else:
                paths = instructions.path_advice(options.checkout, settings.url, tools, options.image_digest)
            show(f"{instructions.compiler_settings(tools, address, options.compiler)}\n{paths}\n")
        show(instructions.other_tool_settings(tools, address, bool(options.image_digest)))

    compiles, began = compile_notes.CompileTally(), time.time()

    async def receive(request: Request, reply: Reply) -> None:
        if request.path == compile_notes.PATH:
            await compile_notes.receive_note(compiles, request, reply)
        else:
            reply.response_empty(404, [])

    def sum_up(counts: HitCounts) -> list[str]:
        return _last_lines(counts, compiles, find_outputs(options.checkout, began) if programs else BuildOutputs())

    proxy.run(settings, proxy.ProxyEvents(announce, receive, sum_up))


def _last_lines(counts: HitCounts, compiles: compile_notes.CompileTally, outputs: BuildOutputs) -> list[str]:
    tools = {tool: ToolCounts(hits=counts.hits[tool], misses=counts.misses[tool]) for tool in counts.tools()}
    report = report_build(compiles, tools, EndFindings(outputs=outputs))
    lines = [*(f"{tool}: hits {use.hits}, misses {use.misses}" for tool, use in tools.items()), *report.sentences()]
    causes = (report.summary.miss_cause, report.summary.bypass_cause)
    return lines + [_HINTS[found.cause] for found in causes if found and found.cause in _HINTS]


def _proxy_settings(options: ConnectOptions) -> proxy.ConnectSettings:
    url, repository = parse_url(options.url)
    digest = _DIGEST.fullmatch(options.image_digest or "")
    if options.image_digest and not digest:
        raise UserError(
            f"--image-digest {options.image_digest!r} is not a digest. "
            "Write sha256: and 64 hex digits, or IMAGE@sha256:..."
        )
    if not re.fullmatch(r"[!-~]*", options.token):
        raise UserError("The token has characters that no token has. Copy it again from `warmforge cache token`.")
    try:
        tls = ssl.create_default_context(cafile=options.ca_file) if options.ca_file else None
    except OSError as error:
        raise UserError(
            f"--ca-file {options.ca_file} is not a readable file of PEM certificates: {error.strerror}."
        ) from None
    return proxy.ConnectSettings(
        url=url,
        repository=repository,
        salt=digest[1] if digest else "",
        port=options.port,
        directory=options.directory or _default_directory(url, repository),
        max_bytes=options.max_bytes,
        tls=tls,
        https_proxy=proxy_from_environment(url),
        token=options.token,
    )


def _programs(warn: Callable[[str], None]) -> Path | None:
    """The folder with ccache, or None if there is none. The proxy still runs then, because Bazel needs no ccache."""
    if sys.platform != "linux":
        return None  # CI's objects are for Linux
    try:
        return compilers.find_programs()
    except Exception as error:  # rattler's errors have no common class
        fix = "To reuse CI's compiles, try again online or pass --programs."
        warn(f"Could not download ccache from conda-forge: {error}\n{fix}")
        return None


def _default_directory(url: str, repository: str) -> Path:
    return compilers.cache_home() / f"{repository.replace('/', '-')}-{hashlib.sha256(url.encode()).hexdigest()[:8]}"
