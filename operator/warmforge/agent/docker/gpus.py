"""Gives the container of a `container:` job the pool's GPUs, as `--gpus all` would."""

from warmforge.agent.docker.variables import Json, as_map

_RUNNER_FOLDERS = {"/__w", "/__e"}  # the runner mounts these in the job's container, and not in its services
_NO_GPUS = ("none", "void")


def with_gpus(request: Json) -> Json:
    """`request` creates a container. It is returned unchanged if it is for any other, or chooses its own GPUs."""
    host = request.get("HostConfig") or {}
    targets = {bind.split(":")[1] for bind in host.get("Binds") or () if ":" in bind}
    if request.get("Entrypoint") != ["tail"] or not targets >= _RUNNER_FOLDERS:
        return request
    wanted = as_map(request.get("Env")).get("NVIDIA_VISIBLE_DEVICES") or "all"
    if host.get("DeviceRequests") or host.get("Runtime") == "nvidia" or wanted in _NO_GPUS:
        return request
    which = {"Count": -1} if wanted == "all" else {"DeviceIDs": wanted.split(",")}
    return request | {"HostConfig": host | {"DeviceRequests": [{"Capabilities": [["gpu"]], **which}]}}
