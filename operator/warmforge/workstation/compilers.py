"""Installs the compiler launcher on a contributor's machine. Jobs run the same launcher, so the cache keys agree."""

import hashlib
import os
import shutil
import tempfile
from enum import StrEnum
from pathlib import Path

from warmforge.protocol.tools import enabled_tools


class CompilerCache(StrEnum):
    CCACHE = "ccache"
    SCCACHE = "sccache"


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "warmforge"


def tools_folder_name(port: int) -> str:
    return f"tools-{port}"


def find_programs() -> Path:
    """The folder with ccache: the one in Warmforge's image, or else a copy that is downloaded once."""
    import asyncio

    from warmforge.agent import programs

    if programs.IN_IMAGE.is_dir():
        return programs.IN_IMAGE
    folder = cache_home() / f"programs-{hashlib.sha256(repr(programs.PACKAGES).encode()).hexdigest()[:8]}"
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            asyncio.run(programs.fetch(Path(scratch, "programs")))
            Path(scratch, "programs").rename(folder)
    return folder


def install(tools: Path, programs: Path, proxy: str, compiler: CompilerCache, relocatable: bool) -> None:
    from warmforge.agent.install import install_programs, install_tool_scripts, write_settings
    from warmforge.agent.runtime import build_runtime

    sccache = find_sccache(tools) if compiler is CompilerCache.SCCACHE else None
    # The folder itself stays, because a container may have it mounted.
    for old in [path for path in tools.rglob("*") if path.is_file()]:
        old.unlink()
    install_tool_scripts(tools, enabled_tools(compiler))
    install_programs(tools, programs, sccache)
    build_runtime(tools / "runtime")
    write_settings(tools, {"cache_url": proxy, "compiler_cache": compiler, "relocatable": int(relocatable)})


def find_sccache(tools: Path) -> Path | None:
    folders = [folder for folder in os.get_exec_path() if Path(folder) != tools / "bin"]
    found = shutil.which("sccache", path=os.pathsep.join(folders))
    return Path(found) if found else None
