"""`warmforge repro`: builds the `docker run` command that recreates a job's container on another machine."""

import re
import shlex

from warmforge.api.job import JobSpec, JobStatus
from warmforge.api.pool import Cache, Resources
from warmforge.api.values import amount
from warmforge.cluster import kinds
from warmforge.cluster.client import Cluster, ClusterError
from warmforge.errors import UserError
from warmforge.protocol.pod import TOOLS_DIR, workspace_of
from warmforge.protocol.tools import contributor_variables, enabled_tools
from warmforge.workstation import compilers
from warmforge.workstation.addresses import PROXY_PORT

_CHART_LABEL = "app.kubernetes.io/name=warmforge"
_PROXY = f"http://127.0.0.1:{PROXY_PORT}"


async def repro_script(cluster: Cluster, spec: JobSpec, status: JobStatus, public_url: str | None, kubectl: str) -> str:
    """Without a `public_url`, the script reaches the shared cache through the `kubectl` command line."""
    if not status.image:
        raise UserError("The job's record has no image digest, because its pod ended before the kubelet reported one.")
    cache = await _cache_of(cluster, spec.pool)
    return script(spec, status, cache, _connection(spec, status.image, cache, public_url, kubectl))


async def _cache_of(cluster: Cluster, pool: str) -> Cache:
    """The pool's current cache settings, or the defaults if the pool is gone or the user may not read it."""
    try:
        found = await cluster.get(kinds.POOLS, pool) or {}
    except ClusterError as error:
        if not error.lacks_right:
            raise
        found = {}
    return Cache.model_validate(found.get("spec", {}).get("cache", {}))


def script(spec: JobSpec, status: JobStatus, cache: Cache, connection: list[str]) -> str:
    secret = [variable.name for variable in status.env or () if variable.value_from]
    notes = [
        f"Job {spec.job_name} of {spec.repository}. Run this in a checkout of commit {spec.sha}.",
        *(
            [f"The job had {status.resources.cpu} CPU; add --cpus to match."]
            if status.resources and status.resources.cpu
            else []
        ),
        *([f"The job ran on {status.gpus}."] if status.gpus else []),
        *(["The job had Docker. The containers that it started are not recreated."] if status.docker else []),
        *([f"Export your own values of: {', '.join(secret)}."] if secret else []),
        "For read-only access to the cache, first leave this running in another terminal:",
        *(f"  {line}" for line in connection),
    ]
    comments = "".join(f"# {re.sub(r'[^ -~]', '?', note)}\n" for note in notes)
    return comments + " \\\n  ".join(_docker_run(spec, status, cache))


def _connection(spec: JobSpec, image: str, cache: Cache, public: str | None, kubectl: str) -> list[str]:
    connect = f"warmforge cache connect --image-digest={shlex.quote(image)}"
    connect += " --compiler=sccache" * (cache.compiler == "sccache") + " --relocatable" * cache.relocatable
    if public:
        return [f"{connect} {shlex.quote(public)}"]
    repository = shlex.quote(spec.repository)
    return [
        f"pod=$({kubectl} get pods -l {_CHART_LABEL},app.kubernetes.io/component=cache -o name | head -1)",
        f"export WARMFORGE_CACHE_TOKEN=$({kubectl} exec $pod -- warmforge cache token --repository={repository})",
        f"{kubectl} port-forward $pod 8090 &",
        f"{connect} http://127.0.0.1:8090/v1/{repository}",
    ]


def _docker_run(spec: JobSpec, status: JobStatus, cache: Cache) -> list[str]:
    size = status.resources or Resources()
    # Paths are a part of a compile's key.
    workspace = workspace_of(spec.repository.partition("/")[2], in_container=bool(status.container))
    machine = [f"--gpus={size.gpu}"] if size.has_nvidia_gpus else []
    if size.memory:
        machine += [f"--{flag}={int(amount(size.memory))}" for flag in ("memory", "shm-size")]
    cache_tools = enabled_tools(cache.compiler)
    variables: dict[str, str | None] = dict(contributor_variables(cache_tools, _PROXY, TOOLS_DIR))
    if cache.compiler != "none":
        variables["WARMFORGE_CHECKOUT"] = workspace
        tools = f'"${{XDG_CACHE_HOME:-$HOME/.cache}}"/warmforge/{compilers.tools_folder_name(PROXY_PORT)}'
        machine.append(f"--volume={tools}:{TOOLS_DIR}:ro")
    variables |= {variable.name: None if variable.value_from else variable.value or "" for variable in status.env or ()}
    rc_commands = [
        f'printf "\\n{tool.rc_file.line(tool.url(_PROXY))}\\n" >>{tool.rc_file.path}'
        for tool in cache_tools
        if tool.rc_file
    ]
    start = "; ".join([*rc_commands, f"export PATH={TOOLS_DIR}/bin:$PATH", "exec bash"])
    return [
        " ".join(["docker run --rm -it --network=host", *machine]),
        f'--volume="$PWD":{shlex.quote(workspace)} --workdir={shlex.quote(workspace)}',
        *(f"--env={shlex.quote(key if value is None else f'{key}={value}')}" for key, value in variables.items()),
        f"--entrypoint=bash {shlex.quote((status.image or '').removeprefix('docker-pullable://'))}",
        f"-c {shlex.quote(start)}",
    ]
