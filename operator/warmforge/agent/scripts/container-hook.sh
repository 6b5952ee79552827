# shellcheck shell=bash
# The runner's container hook. In a container pool it runs agent/containers/hook.py. In a plain pool that has no Docker
# of its own, it fails the job with the cause and the fix.
#
# Run by: the runner, as ACTIONS_RUNNER_CONTAINER_HOOKS, with a JSON request on standard input.
# Reads: settings.sh (container_dir, agent_port).
set +eu
# shellcheck source=agent.sh
source "${BASH_SOURCE[0]%/*}/agent.sh"

[[ -z $container_dir ]] ||
  exec "$tools_dir/runtime/python" 'from warmforge.agent.containers.hook import main; main()' "$agent_port" "$container_dir"

# The command comes first, before any text of the workflow.
IFS= read -r -d '' request
[[ $request =~ \"command\":\ *\"([a-z_]+)\" ]]
# shellcheck disable=SC2016,SC2034 # the backticks are text, and ask_agent reads the variables
case ${BASH_REMATCH[1]} in
cleanup_job) exit 0 ;;
run_container_step) message='This step is a Docker action, and this pool has no Docker. Run the job on a pool with `docker.enabled`.' ;;
*) message='This job has `container:` or `services:`, and this pool can start neither. Run it on a pool with `containerJobs`, or for `services:` on one with `docker.enabled`.' ;;
esac
echo "::error::Warmforge: $message"
# shellcheck disable=SC2034
reason=ContainerUnsupported
ask_agent container-failed 10 reason message
exit 1
