# shellcheck shell=bash
# Saves the download and kernel caches, and prints the cache statistics in the job's log. It never fails the job.
#
# Run by: the runner, after the last step, as ACTIONS_RUNNER_HOOK_JOB_COMPLETED.
# Reads: settings.sh, and WARMFORGE_NEXT_HOOK_JOB_COMPLETED, the pool's or the image's own hook, which runs afterwards.
set +eu
# shellcheck source=agent.sh
source "${BASH_SOURCE[0]%/*}/agent.sh"
# shellcheck source=downloads.sh
source "$tools_dir/downloads.sh"
# shellcheck source=kernels.sh
source "$tools_dir/kernels.sh"
# shellcheck source=docker.sh
source "$tools_dir/docker.sh"
# shellcheck source=git/setup.sh
source "$tools_dir/git/setup.sh"

[[ -e $docker_dir/out-of-memory ]] &&
  echo "Warmforge: One of this job's containers ran out of memory, and the kernel ended a process in it."
await_saved_builds
open_downloads
save_downloads
save_kernels
finish_git
if ask_agent_until_final 2 "$flush_wait" job-completed; then
  printf '%s' "$agent_answer"
else
  echo "Warmforge: The agent did not answer, so there are no cache statistics."
fi
finish_hook "$WARMFORGE_NEXT_HOOK_JOB_COMPLETED"
