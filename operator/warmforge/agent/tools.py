"""Fills the folder that the job's container mounts read-only."""

import shlex
import shutil
from pathlib import Path

from warmforge.agent.directories import seed
from warmforge.agent.settings import Settings
from warmforge.protocol import pod

_SCRIPTS = Path(__file__).with_name("scripts")
_ENTRYPOINT = Path(pod.ENTRYPOINT).name


def install(settings: Settings) -> None:
    tools = settings.tools_dir
    if (tools / _ENTRYPOINT).exists():
        return  # the agent was restarted, and these files may be running
    tools.mkdir(parents=True, exist_ok=True)
    if settings.sccache.exists():
        _copy(settings.sccache, tools / "bin" / "sccache")
    for script in _SCRIPTS.rglob("*"):
        if script.is_file() and script.name != _ENTRYPOINT:
            _copy(script, tools / script.relative_to(_SCRIPTS))
    seed.plant(settings)
    values = {
        "agent_port": settings.port,
        "runner_dir": settings.runner_dir,
        "hook_wait": settings.hook_wait_seconds,
        "flush_wait": settings.flush_seconds,
        "require_verdict": int(settings.require_verdict),
        "docker_bridge": settings.docker_bridge,
        "docker_dir": pod.DOCKER_DIR,
        "cache_directories": " ".join(settings.cache_directories),
        "directories_dir": settings.directories_dir,
        "directories_wait": settings.directories_seconds,
    }
    (tools / "settings.sh").write_text("".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items()))
    (tools / "settings.sh").chmod(0o644)
    _copy(_SCRIPTS / _ENTRYPOINT, tools / f".{_ENTRYPOINT}")
    (tools / f".{_ENTRYPOINT}").rename(tools / _ENTRYPOINT)


def _copy(source: Path, target: Path) -> None:
    if not target.parent.exists():
        target.parent.mkdir()
        target.parent.chmod(0o755)
    shutil.copyfile(source, target)
    target.chmod(0o755)  # the job may run as any user
