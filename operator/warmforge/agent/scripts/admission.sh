# shellcheck shell=bash
# Asks the agent whether the job may run, and blocks the job if it may not.
#
# Sourced by: job-started.sh, which normally asks; gate.sh and watchdog.sh, which ask if that hook did not run.
# Reads: settings.sh (hook_wait, require_verdict, forks_need_policy), and the runner's GITHUB_* variables.
# shellcheck source=agent.sh
source "${BASH_SOURCE[0]%/*}/agent.sh"

admitted=$runner_dir/_admitted # exists once steps may run

# await_admission [VARIABLE...] sends the named variables to the agent as the job's report, and fails if the job is
# refused. A report without variables identifies no job. Afterwards, agent_answer holds the lines for the job's log.
await_admission() {
  until agent_status='' && ask_agent_until_final "$hook_wait" 0 job-started "$@"; do
    if ! needs_verdict; then
      echo "Warmforge: No decision on cache access came within ${hook_wait}s. The job runs without a cache until one does."
      agent_status='' agent_answer=''
      break
    fi
    echo "Warmforge: Still waiting for the operator. In this pool, this job does not start until the operator allows it."
  done
  [[ $agent_status != 403 ]] || return 1
  { printf '' >"$admitted"; } 2>/dev/null
  return 0
}

# Succeeds if the job must keep waiting for the operator. Otherwise it may start without a cache.
needs_verdict() {
  ((!require_verdict)) || return 0
  ((forks_need_policy)) || return 1
  if [[ $agent_status == 503 ]]; then [[ $agent_answer != may-start ]]; else event_names_another_repository; fi
}

# Succeeds for a pull request from a fork. This text search is the fallback while the agent, which parses the JSON, is
# down. A title or comment cannot imitate the keys, because JSON escapes their quotes.
event_names_another_repository() {
  local event LC_ALL=C
  IFS= read -r -d '' event 2>/dev/null <"${GITHUB_EVENT_PATH:-$runner_dir/_work/_temp/_github_workflow/event.json}"
  [[ $event == *'"pull_request":'* ]] || return 1
  [[ $event == *'"repo": null'* || ${event//"\"full_name\": \"$GITHUB_REPOSITORY\""/} == *'"full_name":'* ]]
}

# Hangs until the operator removes the pod. After a failed hook, the runner would still run `if: always()` steps.
block_forever() {
  local never
  ignore_signals
  printf '%s' "$agent_answer"
  exec {never}<> <(:) # a pipe that stays empty: `read -t` on it sleeps without starting a process
  while :; do read -r -t 5 -u "$never"; done
}

signals=({1..16} {18..31} {34..64}) # all but SIGCHLD, and the two that glibc keeps

ignore_signals() {
  trap '' "${signals[@]}"
}

restore_signals() {
  trap - "${signals[@]}"
}
