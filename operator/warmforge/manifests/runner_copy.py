"""The init container that copies GitHub's runner from its image. It ends before any job can start."""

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
copy() {{
  for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    [ -e "$path" ] || [ -L "$path" ] || continue
    case $path in
    {left_out}) continue ;;
    ./externals/*/*) ;;
    ./externals | ./externals/node*)
      if [ -d "$path" ] && [ ! -L "$path" ]; then mkdir -p "{target}/$path"; copy "$path"; continue; fi ;;
    esac
    cp -R "$path" "{target}/$1/" &
    copies="$copies $!"
  done
}}
cd {source}
copies=
copy .
for process in $copies; do wait $process; done
mkdir -p {target}/_roots
for roots in "$SSL_CERT_FILE" /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
  if [ -s "$roots" ] && [ -r "$roots" ]; then cp "$roots" {target}/_roots/roots.crt; break; fi
done
chmod -R a+rwX {target}/*
"""


def container(spec: PoolSpec, installation: Installation) -> Json:
    return {
        "name": names.COPY_CONTAINER,
        "image": installation.runner_image,
        "command": ["/bin/sh", "-c", script(may_run_containers(spec))],
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
        "securityContext": containers.restricted(containers.OFFICIAL_RUNNER_UID),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [RUNNER_FILES],
    }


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
    return _SCRIPT.format(left_out=" | ".join(left_out), source=source, target=target)
