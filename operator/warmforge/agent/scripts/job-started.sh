# shellcheck shell=bash
# The runner's job-started hook. It runs before any of the workflow's code, and never fails the job.
set +eup
# shellcheck source=admission.sh
source "${BASH_SOURCE[0]%/*}/admission.sh"
((!require_verdict)) || ignore_signals
# shellcheck source=downloads.sh
source "$tools_dir/downloads.sh"

await_admission GITHUB_REPOSITORY GITHUB_RUN_ID GITHUB_RUN_ATTEMPT GITHUB_EVENT_NAME GITHUB_REF GITHUB_SHA \
  GITHUB_WORKFLOW_REF GITHUB_EVENT_PATH || block_for_good
restore_signals
printf '%s' "$agent_answer"
restore_downloads
finish_hook "$WARMFORGE_NEXT_HOOK_JOB_STARTED"
