"""The container that copies GitHub's runner from its image.

It is a sidecar, so that the kubelet pulls and starts the pod's other containers meanwhile. The runner starts only once
the copy is complete, so no job can see a part of it.
"""

from pathlib import PurePosixPath

from warmforge.api import names
from warmforge.api.pool import PoolSpec
from warmforge.api.values import Json
from warmforge.manifests import containers
from warmforge.manifests.containers import RUNNER_FILES, Installation
from warmforge.protocol import pod as layout

# Node's headers and manuals are over half of the files. npm stays, because some actions run the one beside their Node.
_NEVER_USED = ("./externals/node*/include", "./externals/node*/share")
_ONLY_FOR_CONTAINERS = ("./externals/node*_alpine",)

# The chmod is needed because the job may run as any user, and the runner writes into its own folder.
# image.sh lends the CA roots to an image that has none.
_SCRIPT = """\
set -e
umask 0
copy() {{
  for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    [ -e "$path" ] || [ -L "$path" ] || continue
    case $path in
    {left_out}) continue ;;
    ./externals/*/*) ;;
    ./externals | ./externals/node*)
      if [ -d "$path" ] && [ ! -L "$path" ]; then mkdir -p "{target}/$path"; copy "$path"; continue; fi ;;
    esac
    {{ cp -R "$path" "{target}/$1/"; [ -L "$path" ] || chmod -R a+rwX "{target}/$path"; }} &
    copies="$copies $!"
  done
}}
cd {source}
copies=
copy .
for process in $copies; do wait $process; done
mkdir -p {target}/_roots
for roots in "$SSL_CERT_FILE" /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
  if [ -s "$roots" ] && [ -r "$roots" ]; then cat "$roots" >{target}/_roots/roots.crt; break; fi
done
: >{target}/{marker}
"""
# A sidecar that ended would be started again, and one that is restarted must leave the job's files alone.
_AS_SIDECAR = """\
trap 'exit 0' TERM
if [ ! -e {copied} ]; then
{script}fi
while :; do sleep 86400 & wait; done
"""


def container(spec: PoolSpec, installation: Installation) -> Json:
    command, as_sidecar = script(may_run_containers(spec)), _is_sidecar(spec)
    if as_sidecar:
        command = _AS_SIDECAR.format(copied=layout.RUNNER_COPIED, script=command)
    return {
        "name": names.COPY_CONTAINER,
        "image": installation.runner_image,
        "command": ["/bin/sh", "-c", command],
        **({"restartPolicy": "Always"} if as_sidecar else {}),
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
        "securityContext": containers.restricted(containers.OFFICIAL_RUNNER_UID),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [RUNNER_FILES],
    }


def waiting_script(spec: PoolSpec) -> str:
    """For the container `runner`, before it looks at the runner's folder."""
    return f"until [ -e {layout.RUNNER_COPIED} ]; do sleep 0.05; done\n" if _is_sidecar(spec) else ""


def _is_sidecar(spec: PoolSpec) -> bool:
    """If the podTemplate has its own use for the runner's folder, the copy is an init container that ends first."""
    template = (spec.pod_template or {}).get("spec", {})
    for added in (*template.get("initContainers", []), *template.get("containers", [])):
        mounts = [mount.get("name") for mount in added.get("volumeMounts") or []]
        if RUNNER_FILES["name"] in mounts or (added.get("name") == names.COPY_CONTAINER and "command" in added):
            return False
    return True


def may_run_containers(spec: PoolSpec) -> bool:
    """A plain pool can too, if its podTemplate brings a Docker daemon or its env a container hook."""
    template = (spec.pod_template or {}).get("spec", {})
    return (
        spec.kind.takes_job_image
        or spec.kind.has_docker_daemon
        or any(field in template for field in ("containers", "initContainers", "volumes"))
        or any(variable.name == "ACTIONS_RUNNER_CONTAINER_HOOKS" for variable in spec.env)
    )


def script(for_containers: bool, source: str = "/home/runner", target: str = layout.RUNNER_DIR) -> str:
    left_out = _NEVER_USED if for_containers else _NEVER_USED + _ONLY_FOR_CONTAINERS
    marker = PurePosixPath(layout.RUNNER_COPIED).name
    return _SCRIPT.format(left_out=" | ".join(left_out), source=source, target=target, marker=marker)
