# shellcheck shell=bash
# An HTTP client for the agent's /agent/* routes, in bash alone, because the image may have neither curl nor Python.
#
# Sourced by: every bash script that talks to the agent. It also sets tools_dir and loads settings.sh for them.
# Reads: settings.sh, which the agent writes (agent/install.py lists its variables).

tools_dir=${BASH_SOURCE[0]%/*}
# shellcheck source=/dev/null
source "$tools_dir/settings.sh"
agent_host=127.0.0.1

# ask_agent ROUTE SECONDS [VARIABLE...] posts the named variables, and sets agent_status and agent_answer.
# It fails unless a complete answer came within SECONDS.
ask_agent() {
  local route=$1 seconds=$2 LC_ALL=C # lengths count bytes
  shift 2
  local name pair pairs=() length=0 connection response='' whole='^HTTP/1\.[01] ([0-9]{3}).*content-length: ([0-9]+)'
  for name in "$@"; do
    pair="$name=${!name-}"
    pairs+=("$pair")
    length=$((length + ${#pair} + 1))
  done
  { exec {connection}<>"/dev/tcp/$agent_host/$agent_port"; } 2>/dev/null || return 1
  # In a subshell, so that SIGPIPE cannot end the calling script.
  (
    printf 'POST /agent/%s HTTP/1.1\r\nHost: agent\r\nConnection: close\r\nContent-Length: %d\r\n\r\n' "$route" "$length"
    ((length == 0)) || printf '%s\0' "${pairs[@]}"
  ) 1>&"$connection" 2>/dev/null
  IFS= read -r -d '' -t "$seconds" -u "$connection" response 2>/dev/null
  exec {connection}>&-
  [[ ${response%%$'\r\n\r\n'*} =~ $whole ]] || return 1
  agent_status=${BASH_REMATCH[1]}
  agent_answer=${response#*$'\r\n\r\n'}
  ((${#agent_answer} == BASH_REMATCH[2]))
}

# ask_agent_until_final SECONDS GRACE ROUTE [VARIABLE...] retries for SECONDS, so it survives a restart of the agent.
# A request that is under way then gets GRACE seconds more. A final answer is 200, or 403 for a refused job.
ask_agent_until_final() {
  local deadline=$((SECONDS + $1 + 1)) grace=$2 route=$3 left
  shift 3
  while left=$((deadline - SECONDS)) && ((left > 0)); do
    ask_agent "$route" $((left + grace)) "$@" && [[ $agent_status == 200 || $agent_status == 403 ]] && return 0
    sleep 0.1
  done
  return 1
}

# finish_hook FILE ends our hook by running FILE, the hook that the pool or the image had set, if any.
# Our hooks always exit 0, so only FILE can fail the job.
finish_hook() {
  [[ $1 != *.sh ]] || exec bash -e "$1"
  [[ -z $1 ]] || echo "Warmforge: Skipped the hook $1, because only .sh hooks can run beside Warmforge's."
  exit 0
}
