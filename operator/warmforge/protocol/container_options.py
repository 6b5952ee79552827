"""What a container pool makes of a job's `container.options`, `volumes` and `ports`.

The container hook and `lint` both read this. The hook runs on a bare Python, so this imports only the standard library.
"""

import csv
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

_DOCKER_POOL = "or run the job on a Docker pool"
_MAX_CHARACTERS = 1 << 17

_SHORT = {
    "c": "cpu-shares",
    "d": "detach",
    "e": "env",
    "h": "hostname",
    "i": "interactive",
    "l": "label",
    "m": "memory",
    "p": "publish",
    "P": "publish-all",
    "q": "quiet",
    "t": "tty",
    "u": "user",
    "v": "volume",
    "w": "workdir",
}
# No step can tell whether these were given. The runner sets each step's folder and the container's entry point itself.
_HARMLESS_SWITCHES = {"init", "interactive", "no-healthcheck", "publish-all", "quiet", "rm", "tty"}
_HARMLESS = {
    *("annotation", "entrypoint", "expose", "label", "log-driver", "log-opt", "name", "pull", "restart", "workdir"),
    *("health-cmd", "health-interval", "health-retries", "health-start-interval", "health-start-period"),
    *("health-timeout", "stop-signal", "stop-timeout"),
}
# A pod's limits are fixed when it starts.
_LIMITS = {"cpus", "cpu-shares", "memory", "memory-reservation", "memory-swap"}
_HONOURED = {"env", "gpus", "ipc", "platform", "publish", "runtime", "shm-size", "ulimit", "user", "volume"}
_REFUSALS = {
    "privileged": f"no container of this pool is privileged. Remove it, {_DOCKER_POOL}",
    "device": "a pod gets its devices when it starts. Remove it, and ask for the device in the pool's resources",
    "env-file": "the file would have to be on the runner before the job starts. Use `container.env`",
    "add-host": "a pod's host names are fixed when it starts. Remove it, and set hostAliases in the pool's podTemplate",
    "mount": "a pod's mounts are fixed when it starts. Remove it, and mount the volume in the pool's podTemplate",
    "tmpfs": "a pod's mounts are fixed when it starts. Remove it, and mount an emptyDir in the pool's podTemplate",
}
_ULIMITS = {
    *("core", "cpu", "data", "fsize", "memlock", "msgqueue", "nice", "nofile", "nproc", "rss", "rtprio", "rttime"),
    *("sigpending", "stack"),
}
_PORT = re.compile(r"((\[[0-9a-fA-F:]+\]|[0-9.]*):)?([0-9]*(-[0-9]+)?:)?[0-9]+(-[0-9]+)?(/(tcp|udp|sctp))?")
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,18})?) ?(?:([kmgtp])(?:i?b)?|b)?", re.IGNORECASE)


class UnsupportedOption(Exception):
    """The message names the cause and the fix."""

    def __init__(self, setting: str, why: str) -> None:
        shown = setting if len(setting) <= 120 else f"{setting[:120]}..."
        super().__init__(f"A container pool cannot honour `{shown}`: {why}.")


@dataclass(frozen=True, slots=True)
class PoolOffer:
    """What a pool gives the job's container. None stands for "not known", which passes every check."""

    gpus: int | None = None
    shared_memory_bytes: int | None = None
    architecture: str | None = None  # as Kubernetes names it, such as amd64
    mounts: Sequence[str] = ()  # where the pool's podTemplate mounts volumes in the job's container


@dataclass(slots=True)
class ContainerOptions:
    environment: dict[str, str | None] = field(default_factory=dict)  # None: `-e NAME`, which takes the runner's value
    user: str = ""
    ulimits: dict[str, tuple[int, int]] = field(default_factory=dict)  # soft and hard; -1 is no limit
    visible_gpus: str = ""  # for CUDA_VISIBLE_DEVICES, if the job asks for only some of the pool's GPUs
    folders: list[str] = field(default_factory=list)  # where Docker would mount a new, empty volume
    notes: list[str] = field(default_factory=list)  # sentences for the job's log


def parse_container(
    options: str, volumes: Iterable[str] = (), ports: Iterable[str] = (), offer: PoolOffer | None = None
) -> ContainerOptions:
    """Raises `UnsupportedOption` for the first thing that the pool cannot give the job."""
    if len(options) > _MAX_CHARACTERS:
        raise UnsupportedOption("options", f"it is longer than {_MAX_CHARACTERS} characters. Shorten it")
    parsed = ContainerOptions()
    given = [*_options(options), *(("volume", each) for each in volumes), *(("publish", each) for each in ports)]
    for name, value in given:
        try:
            _apply(parsed, name, value, offer or PoolOffer())
        except ValueError as error:
            raise UnsupportedOption(f"--{name} {value}", str(error)) from None
    return parsed


def split_arguments(text: str, separators: str = " \t") -> list[str]:
    """Splits a command line as the runner's .NET does: only double quotes group, and a backslash escapes only those."""
    words: list[str] = []
    word: list[str] | None = None
    quoted = False
    position = 0
    token = re.compile(rf'(\\*)"|\\+|[{separators}]|[^\\"{separators}]+')
    while match := token.match(text, position):
        position, piece, backslashes = match.end(), match[0], match[1]
        if not quoted and piece in separators:
            if word is not None:
                words.append("".join(word))
            word = None
            continue
        if backslashes is not None:
            piece = backslashes[: len(backslashes) // 2]
            if len(backslashes) % 2:
                piece += '"'
            elif quoted and text.startswith('"', position):
                piece, position = piece + '"', position + 1
            else:
                quoted = not quoted
        word = word or []
        word.append(piece)
    return words if word is None else [*words, "".join(word)]


def _options(text: str) -> Iterator[tuple[str, str]]:
    """The long name and the value of each option that is not a harmless switch."""
    words = iter(split_arguments(text, " \t\r\n"))
    for word in words:
        if not word.startswith("-") or not word.strip("-"):
            raise UnsupportedOption(word, "it is not an option. Put double quotes around a value that has spaces")
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            shown = f"--{name}"
        else:
            letters = word[1:].lstrip("itqP") or word[-1]  # switches can be joined, as in -it
            name, shown = _SHORT.get(letters[0], ""), f"-{letters[0]}"
            equals, value = letters[1:2], letters[1:].removeprefix("=")
        if name in _HARMLESS_SWITCHES or (name == "privileged" and value == "false"):
            continue
        if name not in _HONOURED | _HARMLESS | _LIMITS:
            general = f"the job's container exists before the job, so this cannot be set. Remove it, {_DOCKER_POOL}"
            raise UnsupportedOption(shown, _REFUSALS.get(name, general))
        given = value if equals else next(words, None)
        if given is None:
            raise UnsupportedOption(shown, "it has no value. Add one")
        yield name, given


def _apply(parsed: ContainerOptions, name: str, value: str, offer: PoolOffer) -> None:
    match name:
        case "env":
            variable, equals, text = value.partition("=")
            if not variable:
                raise ValueError("the variable has no name. Write NAME=value")
            parsed.environment[variable] = text if equals else None
        case "user":
            parsed.user = value
        case "ulimit":
            parsed.ulimits.update([_ulimit(value)])
        case "gpus":
            parsed.visible_gpus = _visible_gpus(value, offer.gpus)
        case "shm-size":
            parsed.notes.extend(_shared_memory_note(value, offer.shared_memory_bytes))
        case "volume":
            parsed.folders.extend(_new_folder(value, offer.mounts))
        case "publish" if not _PORT.fullmatch(value):  # a valid one is harmless: no step runs outside the container
            raise ValueError("it is not a port. Write one such as 8080 or 8080:80")
        case "ipc" if value not in ("host", "private", "shareable"):  # `host` is how workflows ask for a large /dev/shm
            raise ValueError(f"the job has no other container to share memory with. Remove it, {_DOCKER_POOL}")
        case "runtime" if value not in ("nvidia", "runc"):
            raise ValueError("a pod's runtime is fixed. Remove it, and set runtimeClassName in the pool's podTemplate")
        case "platform" if offer.architecture and _architecture(value) != offer.architecture:
            raise ValueError(f"this pool's nodes are linux/{offer.architecture}. Use a pool of that architecture")
        case _ if name in _LIMITS:
            parsed.notes.append(f"The pool's own limits apply in place of --{name}.")


def _architecture(platform: str) -> str:
    name = platform.lower().removeprefix("linux/").partition("/")[0]
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(name, name)


def _ulimit(value: str) -> tuple[str, tuple[int, int]]:
    match = re.fullmatch(r"([a-z]+)=(-1|[0-9]{1,18})(?::(-1|[0-9]{1,18}))?", value)
    if not match or match[1] not in _ULIMITS:
        raise ValueError("it is not a known limit. Write one such as nofile=1024 or stack=8388608:67108864")
    return match[1], (int(match[2]), int(match[3] or match[2]))


def _visible_gpus(value: str, offered: int | None) -> str:
    settings = {}
    # Quotes that were meant for a shell arrive too, as in '"device=0,1"'.
    for item in re.split(r",(?=[a-z]+=)", ",".join(next(csv.reader([" ".join(value.strip("'").split())]), []))):
        key, equals, text = item.partition("=")
        settings[key if equals else "count"] = text if equals else key
    count, devices = settings.get("count", "all" if "device" in settings else "1"), settings.get("device", "all")
    known = settings.keys() <= {"count", "device", "capabilities", "driver"}
    if not known or not re.fullmatch(r"all|-1|[0-9]{1,3}", count):
        raise ValueError("it is not a request for GPUs. Write `--gpus all`")
    if not re.fullmatch(r"all|[0-9]{1,3}(,[0-9]{1,3})*", devices):
        raise ValueError("Kubernetes chooses which GPUs a pod gets. Write `--gpus all`")
    if count == "0":
        return "-1"
    if devices != "all":
        wanted = [int(index) for index in devices.split(",")]
    else:
        wanted = [] if count in ("all", "-1") else list(range(int(count)))
    if offered is not None and max(wanted, default=0) >= offered:
        have = f"{offered or 'no'} GPU{'' if offered == 1 else 's'}"
        raise ValueError(f"this pool's jobs get {have}. Use a pool with more, or raise this pool's resources.gpu")
    return "" if wanted == list(range(offered or 0)) else ",".join(map(str, wanted))


def _shared_memory_note(value: str, offered: int | None) -> list[str]:
    """/dev/shm may fill all of the job's memory. Docker too accepts a larger size, of which no more can be used."""
    if not (match := _SIZE.fullmatch(value)):
        raise ValueError("it is not a size. Write one such as 512m or 16g")
    wanted = float(match[1]) * 1024 ** ("kmgtp".index(match[2].lower()) + 1 if match[2] else 0)
    if offered is None or wanted <= offered:
        return []
    return [f"/dev/shm holds less than --shm-size asks for: {offered >> 20} MiB, which is all of this job's memory."]


def _new_folder(volume: str, mounts: Sequence[str]) -> list[str]:
    parts = volume.split(":")
    source, target = parts[:2] if len(parts) > 1 and parts[1] not in ("ro", "rw") else ("", parts[0])
    if not target.startswith("/") or len(parts) > 3:
        raise ValueError("it is not a volume. Write NAME:/path or /path")
    if posixpath.normpath(target) in map(posixpath.normpath, mounts):
        return []
    if "docker.sock" in source:
        raise ValueError(f"this pool has no Docker daemon. Remove it, {_DOCKER_POOL}")
    if "/" in source or source.startswith("."):
        raise ValueError(
            "a job cannot mount a folder of the machine. Remove it, or have the pool's podTemplate mount a volume "
            "at that path in the container `job`"
        )
    return [target]
