# shellcheck shell=bash
# Asks whether the job may run. The started hook asks, and if it could not, gate.sh and watchdog.sh do.
# shellcheck source=agent.sh
source "${BASH_SOURCE[0]%/*}/agent.sh"

admitted=$runner_dir/_admitted # exists once steps may run

# await_admission [VARIABLE...] reports the named variables, and fails if the job is refused. Without variables, the
# report identifies no job. agent_answer has the lines for the job's log.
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

needs_verdict() {
  ((!require_verdict)) || return 0
  ((forks_need_policy)) || return 1
  if [[ $agent_status == 503 ]]; then [[ $agent_answer != may-start ]]; else event_names_another_repository; fi
}

# For when the agent, which reads the event properly, is away. A title or a comment has its quotes escaped.
event_names_another_repository() {
  local event LC_ALL=C
  IFS= read -r -d '' event 2>/dev/null <"${GITHUB_EVENT_PATH:-$runner_dir/_work/_temp/_github_workflow/event.json}"
  [[ $event == *'"pull_request":'* ]] || return 1
  [[ $event == *'"repo": null'* || ${event//"\"full_name\": \"$GITHUB_REPOSITORY\""/} == *'"full_name":'* ]]
}

# To fail would not do: the runner would still run `if: always()` steps. The operator removes the pod.
block_for_good() {
  local never
  ignore_signals
  printf '%s' "$agent_answer"
  exec {never}<> <(:)
  while :; do read -r -t 5 -u "$never"; done
}

signals=({1..16} {18..31} {34..64}) # all but SIGCHLD, and the two that glibc keeps

ignore_signals() {
  trap '' "${signals[@]}"
}

restore_signals() {
  trap - "${signals[@]}"
}
