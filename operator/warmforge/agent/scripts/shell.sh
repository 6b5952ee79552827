# shellcheck shell=bash
# Runs a command, or else bash, with the runner's environment and in the job's workspace.
#
# Run by: `warmforge shell`, through kubectl exec.
# Usage: shell.sh [COMMAND...]
# Reads: $runner_dir/_environment.sh, which entrypoint.sh saved.

# shellcheck source=agent.sh
source "${BASH_SOURCE[0]%/*}/agent.sh"
work=$runner_dir/_work
[[ -d $runner_dir ]] || runner_dir=$container_dir work=/__w # a container pool's container `job`
# shellcheck source=/dev/null
source "$runner_dir/_environment.sh" 2>/dev/null
for workspace in "$work"/[!_]*/*/; do
  cd "$workspace" 2>/dev/null && break
done
exec "${@:-bash}"
