"""The runner's container hook in a container pool. The runner starts it for each command, with the request on stdin."""

import contextlib
import json
import os
import signal
import sys
import time
from typing import NoReturn

from warmforge.agent.containers import exec_client
from warmforge.agent.containers.agent_link import AgentLink
from warmforge.agent.containers.channel import Message
from warmforge.protocol.container_options import (
    ContainerOptions,
    PoolOffer,
    UnsupportedOption,
    parse_container,
    split_arguments,
)
from warmforge.protocol.pod import ENV_CONTAINER_OFFER

_START_SECONDS = 60
_RESTART_SECONDS = 360  # the kubelet waits for up to five minutes before it restarts a container
_NO_WORKSPACE = "no-workspace"  # exists while the workspace is our empty folder
_UNSUPPORTED, _KILLED = "ContainerUnsupported", 137
_MORE_MEMORY = "Raise the pool's resources.memory, or run fewer things at once."


class HookFailure(Exception):
    def __init__(self, reason: str, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.reason, self.exit_code = reason, exit_code


def prepare_job(arguments: Message, agent: AgentLink) -> Message:
    container = arguments.get("container")
    if arguments.get("services") or not container:
        raise HookFailure(
            _UNSUPPORTED,
            "This job has `services:`, which a container pool cannot start. "
            "Start the service in a step, or run the job on a Docker pool.",
        )
    options = _parse_options(container)
    settings = {
        "environment": _container_environment(options, container.get("environmentVariables") or {}),
        "user": options.user,
        "ulimits": options.ulimits,
        "folders": options.folders,
    }
    _await_image(container, agent)
    _say(*options.notes)
    for mount in container.get("systemMountVolumes") or ():
        if mount["sourceVolumePath"].endswith(("/_github_home", "/_github_workflow")):
            _move_to_shared_volume(mount["sourceVolumePath"], os.getcwd() + mount["targetVolumePath"])
    answer = _call({"command": "prepare", "container": settings}, _START_SECONDS)
    return {"state": settings, "isAlpine": answer["is_alpine"], "context": {"container": {"id": "job"}}}


def run_script_step(arguments: Message, settings: Message) -> int:
    step = {
        # The runner has cut its command line at each space, quoted or not.
        "command": [arguments["entryPoint"], *split_arguments(" ".join(arguments.get("entryPointArgs") or ()))],
        "environment": arguments.get("environmentVariables") or {},
        "prepend_path": arguments.get("prependPath") or [],
        "folder": arguments["workingDirectory"],
    }
    # The runner starts every hook in the workspace, so one must exist between steps, even if a step has removed it.
    workspace = os.environ.get("GITHUB_WORKSPACE", "")
    with contextlib.suppress(OSError):
        os.unlink(_NO_WORKSPACE)
        os.rmdir(workspace)
    try:
        answer = _call({"command": "step", "container": settings, "step": step}, _RESTART_SECONDS)
    finally:
        with contextlib.suppress(OSError):
            os.makedirs(workspace)
            os.close(os.open(_NO_WORKSPACE, os.O_CREAT, 0o644))
    if "not_started" in answer:
        _say(f"This step {answer['not_started']}.")
    exit_code: int = answer["exit_code"]
    if exit_code and answer.get("out_of_memory"):
        message = f"The job's container ran out of memory, and the kernel ended a process in it. {_MORE_MEMORY}"
        raise HookFailure("OutOfMemory", message, exit_code)
    return exit_code


def cleanup_job(settings: Message | None) -> None:
    """Never fails the job. The container itself ends with the pod."""
    if settings and (channel := exec_client.connect(0)):
        exec_client.call(channel, {"command": "finish", "container": settings})


def _parse_options(container: Message) -> ContainerOptions:
    volumes = [
        ":".join(filter(None, (mount.get("sourceVolumePath"), mount.get("targetVolumePath"))))
        for mount in container.get("userMountVolumes") or ()
    ]
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(os.uname().machine)
    offer = PoolOffer(**json.loads(os.environ.get(ENV_CONTAINER_OFFER, "{}")) | {"architecture": architecture})
    try:
        return parse_container(
            container.get("createOptions") or "", volumes, container.get("portMappings") or (), offer
        )
    except UnsupportedOption as refusal:
        raise HookFailure(_UNSUPPORTED, str(refusal)) from None


def _container_environment(options: ContainerOptions, declared: dict[str, str]) -> dict[str, str | None]:
    """As the runner's `docker create` has it. A name without a value takes the runner's, or is removed (None)."""
    given = options.environment | {name: value or None for name, value in declared.items()}
    variables: dict[str, str | None] = {"CUDA_VISIBLE_DEVICES": options.visible_gpus} if options.visible_gpus else {}
    for name, value in given.items():
        if value is not None:
            variables[name] = value
        elif name != "NVIDIA_VISIBLE_DEVICES":  # the job's container has the GPUs, and so the right value
            variables[name] = os.environ.get(name)
    return variables | {"GITHUB_ACTIONS": "true"} | ({} if "CI" in declared else {"CI": "true"})


def _await_image(container: Message, agent: AgentLink) -> None:
    variables = {"image": container["image"], "has_credentials": "1" if container.get("registry") else ""}
    _say(f"Starting the job's container from {container['image'][:300]}.")
    while (answer := agent.ask("container", **variables))[0] not in (200, 403):
        if answer[0] == 503:
            _say(answer[1])
        time.sleep(0.1)
    if answer[0] == 403:
        raise HookFailure("", answer[1])  # the operator knows already
    _say(answer[1])


def _move_to_shared_volume(source: str, target: str) -> None:
    """Leaves a link. Mounting `source` would not work, because the runner makes it anew after the pod has started."""
    os.makedirs(target, exist_ok=True)
    for name in os.listdir(source):
        with open(f"{source}/{name}", "rb") as old, open(f"{target}/{name}", "wb") as new:
            new.write(old.read())
        os.unlink(f"{source}/{name}")
    os.chmod(target, 0o775)  # without the volume's setgid bit, which the job's new folders would inherit
    os.rmdir(source)
    os.symlink(target, source)


def _call(request: Message, seconds: float) -> Message:
    if not (channel := exec_client.connect(seconds)):
        raise HookFailure(
            "ContainerFailed",
            f"The job's container did not come up within {seconds} s. Its image needs /bin/sh, and must be built for "
            f"{os.uname().machine}. The log of the pod's container `job` may say more.",
        )
    answer = exec_client.call(channel, request)
    if answer is None:
        message = f"The job's container was killed, most likely because it ran out of memory. {_MORE_MEMORY}"
        raise HookFailure("OutOfMemory", message, _KILLED)
    if "unsupported" in answer:
        raise HookFailure(_UNSUPPORTED, answer["unsupported"])
    return answer


def _say(*sentences: str, command: str = "") -> None:
    """Each sentence becomes one prefixed line, so no text of the workflow can act as a command to the runner."""
    for sentence in sentences:
        line = " ".join(sentence.split())
        line = line.replace("%", "%25") if command else line
        os.write(1, f"{command}Warmforge: {line}\n".encode(errors="replace"))


def _run(request: Message, agent: AgentLink) -> int:
    match request["command"]:
        case "prepare_job":
            response = prepare_job(request["args"], agent)
            with open(request["responseFile"], "w") as file:
                json.dump(response, file)
        case "run_script_step":
            if not request.get("state"):  # an `if: always()` step
                raise HookFailure("", "This step cannot run, because the job's container did not start.")
            return run_script_step(request["args"], request["state"])
        case "cleanup_job":
            cleanup_job(request.get("state"))
        case _:
            raise HookFailure(
                _UNSUPPORTED,
                "This step is a Docker action, which a container pool cannot run. "
                "Use a JavaScript or composite action or a `run:` step, or run the job on a Docker pool.",
            )
    return 0


def main() -> NoReturn:
    port, container_dir = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.chdir(container_dir)
    agent = AgentLink(int(port))
    try:
        sys.exit(_run(json.loads(sys.stdin.buffer.read()), agent))
    except HookFailure as failure:
        _say(str(failure), command="::error::")
        if failure.reason:
            agent.report_failure(failure.reason, str(failure))
        sys.exit(failure.exit_code)
