"""The compiler launcher on a contributor's machine. It is the one that jobs have, so it finds their results."""

import hashlib
import os
import shutil
import tempfile
from enum import StrEnum
from pathlib import Path


class CompilerCache(StrEnum):
    CCACHE = "ccache"
    SCCACHE = "sccache"


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "warmforge"


def tools_folder_name(port: int) -> str:
    return f"tools-{port}"


def variables(tools: str, proxy: str, compiler: CompilerCache) -> dict[str, str]:
    """What the shell that builds needs, besides `bin` in `tools` at the front of its PATH."""
    sccache = {"SCCACHE_WEBDAV_ENDPOINT": f"{proxy}/sccache"} if compiler is CompilerCache.SCCACHE else {}
    return {
        **{f"CMAKE_{language}_COMPILER_LAUNCHER": f"{tools}/compiler-launcher" for language in ("C", "CXX", "CUDA")},
        "CCACHE_REMOTE_STORAGE": f"{proxy}/ccache",
        "CCACHE_PREFIX_CPP": f"{tools}/ccache-preprocessor",
        "CCACHE_NODIRECT": "1",
        **sccache,
    }


def find_programs() -> Path:
    """Those of Warmforge's image, or else a copy that is downloaded once."""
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
    from warmforge.agent.install import install_compilers, write_settings

    sccache = find_sccache(tools) if compiler is CompilerCache.SCCACHE else None
    # The folder itself stays, because a container may have it mounted.
    for old in [path for path in tools.rglob("*") if path.is_file()]:
        old.unlink()
    install_compilers(tools, programs, sccache)
    write_settings(tools, {"cache_url": proxy, "compiler_cache": compiler, "relocatable": int(relocatable)})


def find_sccache(tools: Path) -> Path | None:
    folders = [folder for folder in os.get_exec_path() if Path(folder) != tools / "bin"]
    found = shutil.which("sccache", path=os.pathsep.join(folders))
    return Path(found) if found else None
