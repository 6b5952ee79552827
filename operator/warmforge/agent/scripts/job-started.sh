# shellcheck shell=bash
# The runner's job-started hook. It runs before any of the workflow's code, and never fails the job: the runner would
# still run `if: always()` steps. To keep a job from running it does not return, and the operator removes the pod.
set +eu
signals=({1..16} {18..31} {34..64}) # all but SIGCHLD, and the two that glibc keeps
trap '' "${signals[@]}"
# shellcheck source=agent.sh
source "${BASH_SOURCE[0]%/*}/agent.sh"
# shellcheck source=directories.sh
source "$tools_dir/directories.sh"

await_verdict() {
  ask_agent_until_final "$hook_wait" 0 job-started \
    GITHUB_REPOSITORY GITHUB_RUN_ID GITHUB_RUN_ATTEMPT GITHUB_EVENT_NAME GITHUB_REF GITHUB_SHA GITHUB_WORKFLOW_REF
}

((require_verdict)) || trap - "${signals[@]}"
until await_verdict; do
  if ((!require_verdict)); then
    echo "Warmforge: No decision on cache access came within ${hook_wait}s. The job runs without a cache until one does."
    agent_status='' agent_answer=''
    break
  fi
  echo "Warmforge: Still waiting for the operator. In this pool, no job starts until the operator allows it."
done
if [[ $agent_status == 403 ]]; then
  trap '' "${signals[@]}"
  printf '%s' "$agent_answer"
  while :; do sleep 5; done
fi
trap - "${signals[@]}"
printf '%s' "$agent_answer"
restore_directories
finish_hook "$WARMFORGE_NEXT_HOOK_JOB_STARTED"
