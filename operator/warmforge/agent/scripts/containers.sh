# shellcheck shell=bash
# The runner's side of `container:` jobs, in container pools and in plain pools.
#
# Sourced by: entrypoint.sh.
# Reads: settings.sh (container_dir, docker_bridge), and the runner's worker log.

# Succeeds if the pool's image or podTemplate brings a Docker daemon, or may yet start one.
may_have_own_docker() {
  local mount_point name capabilities
  [[ -z $DOCKER_HOST$DOCKER_CONTEXT$WARMFORGE_NEXT_HOOK_JOB_STARTED && ! -e /var/run/docker.sock ]] || return 0
  while read -r _ _ _ _ mount_point _; do
    [[ $mount_point != /run && $mount_point != /var/run ]] || return 0 # a sidecar's socket would appear there
  done </proc/self/mountinfo
  while read -r name capabilities; do
    [[ $name != CapBnd: ]] || ((!(16#$capabilities >> 21 & 1))) || return 0 # with CAP_SYS_ADMIN, a step can start one
  done </proc/self/status
  timeout 5 docker version >/dev/null 2>&1
  (($? == 0 || $? == 124))
}

configure_container_hook() {
  if [[ -n $container_dir ]]; then
    export ACTIONS_RUNNER_CONTAINER_HOOKS=$tools_dir/container-hook.sh ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER=true
    umask 002 # the job's user shares only the pod's group with the runner
  elif [[ -z $docker_bridge ]] && ! { type -P docker >/dev/null && may_have_own_docker; }; then
    preset ACTIONS_RUNNER_CONTAINER_HOOKS "$tools_dir/container-hook.sh"
  fi
}

# Prints what the container `job` found out about its GPUs. The operator sets the deadline for this wait.
await_gpu_probe() {
  until [[ -e $container_dir/gpu-probe ]]; do sleep 0.05; done
  cat "$container_dir/gpu-probe"
}

# The runner itself fails a job that has no container, before any hook. This tells the operator why.
# shellcheck disable=SC2016,SC2034 # the backticks are text, and ask_agent reads the variables
report_missing_container() {
  local reason=ContainerRequired
  local message='This job has no `container:`, and a container pool runs no other jobs. Add one, or run the job on a plain pool.'
  [[ -n $container_dir && ! -e $admitted ]] &&
    grep -qs 'Jobs without a job container are forbidden' "$runner_dir"/_diag/Worker_*.log &&
    ask_agent container-failed 10 reason message
}
