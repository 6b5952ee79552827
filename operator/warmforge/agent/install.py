"""Fills the folder that the job's container mounts read-only."""

import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from warmforge.agent.downloads import permissions
from warmforge.agent.settings import AgentSettings
from warmforge.protocol import pod

_SCRIPTS = Path(__file__).with_name("scripts")
_ENTRYPOINT = Path(pod.ENTRYPOINT).name
_COMPILER_SCRIPTS = ("compiler-launcher", "compile/", "ccache-preprocessor", "bin/ccache", "bin/sccache")


def install_scripts(settings: AgentSettings) -> None:
    tools = settings.tools_dir
    if (tools / _ENTRYPOINT).exists():
        return  # the agent was restarted, and these files may be running
    tools.mkdir(parents=True, exist_ok=True)
    for name in _script_names():
        if name != _ENTRYPOINT and not name.startswith(_COMPILER_SCRIPTS):
            _copy(_SCRIPTS / name, tools / name)
    if settings.compiler_cache != "none":
        install_compilers(tools, settings.programs, settings.sccache)
    permissions.make_open_parent(settings)
    values = {
        "agent_port": settings.port,
        "cache_url": f"http://{settings.docker_bridge or '127.0.0.1'}:{settings.port}",
        "compiler_cache": settings.compiler_cache,
        "relocatable": int(settings.relocatable),
        "runner_dir": settings.runner_dir,
        "hook_wait": settings.hook_wait_seconds,
        "flush_wait": settings.flush_seconds,
        "require_verdict": int(settings.require_verdict),
        "forks_need_policy": int(settings.forks_need_policy),
        "docker_bridge": settings.docker_bridge,
        "docker_dir": pod.DOCKER_DIR,
        "download_paths": " ".join(settings.download_paths),
        "downloads_dir": settings.downloads_dir,
        "downloads_wait": settings.downloads_seconds,
    }
    write_settings(tools, values)
    _copy(_SCRIPTS / _ENTRYPOINT, tools / f".{_ENTRYPOINT}")
    (tools / f".{_ENTRYPOINT}").rename(tools / _ENTRYPOINT)


def install_compilers(tools: Path, programs: Path, sccache: Path | None) -> None:
    for name in _script_names():
        if name.startswith(_COMPILER_SCRIPTS):
            _copy(_SCRIPTS / name, tools / name)
    for program in programs.glob("*/*"):
        _copy(program, tools / "programs" / program.relative_to(programs))
    if sccache and sccache.exists():
        _copy(sccache, tools / "programs/bin/sccache")


def write_settings(tools: Path, values: Mapping[str, object]) -> None:
    (tools / "settings.sh").write_text("".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items()))
    (tools / "settings.sh").chmod(0o644)


def _script_names() -> list[str]:
    return [str(script.relative_to(_SCRIPTS)) for script in _SCRIPTS.rglob("*") if script.is_file()]


def _copy(source: Path, target: Path) -> None:
    for folder in reversed(target.parents):
        if not folder.exists():
            folder.mkdir()
            folder.chmod(0o755)
    shutil.copyfile(source, target)
    target.chmod(0o755)  # the job may run as any user
