# shellcheck shell=bash
# The last defence against a job that runs without admission.
#
# The runner carries on after a hook that it could not start, or that was killed. gate.sh then stops `run:` steps, but
# actions and shells named by their path do not pass it. So this script follows the log of the runner's worker process.
# If a step ends before the job is admitted, it pauses the worker and asks the agent.
#
# Sourced by: entrypoint.sh, which runs watch_admission in the background beside the runner.
# Reads: $runner_dir/_diag/Worker_*.log, and /proc.
# shellcheck source=admission.sh
source "${BASH_SOURCE[0]%/*}/admission.sh"

# watch_admission RUNNER_PID returns once the job is admitted or killed, or the runner has exited.
watch_admission() {
  local never pause=0.05 worker='' stopped=()
  local -A logs=() partial=()
  exec {never}<> <(:)
  until a_step_has_ended; do
    [[ ! -e $admitted ]] && kill -0 "$1" || return 0
    if [[ -z $worker ]] && ((${#logs[@]})); then
      worker=$(find_worker) pause=0.005
    fi
    read -r -t "$pause" -u "$never"
  done
  [[ ! -e $admitted ]] || return 0
  stop_tree "${worker:-$(find_worker)}"
  echo "Warmforge: The runner could not run Warmforge's job-started hook, so the job is paused until it is admitted."
  if await_admission; then
    kill -CONT "${stopped[@]}"
  else
    printf '%s' "$agent_answer"
    kill -KILL "${stopped[@]}"
  fi
} 2>/dev/null

# Reads the new lines of each worker log. There can be several, because the worker starts a new log every 8 MB.
a_step_has_ended() {
  local log descriptor line LC_ALL=C
  for log in "$runner_dir"/_diag/Worker_*.log; do
    if [[ -z ${logs[$log]} ]]; then
      [[ -r $log ]] && exec {descriptor}<"$log" || continue
      logs[$log]=$descriptor
    fi
    while IFS= read -r -u "${logs[$log]}" line; do
      [[ ${partial[$log]}$line != '['????-??-??\ ??:??:??'Z INFO StepsRunner] Step result:'* ]] || return 0
      partial[$log]=''
    done
    partial[$log]+=$line
  done
  return 1
}

find_worker() {
  local process words
  for process in /proc/[0-9]*; do
    words=()
    while IFS= read -r -d '' 'words[${#words[@]}]'; do :; done <"$process/cmdline"
    [[ ${words[*]} != *"$runner_dir/bin/Runner.Worker"*' spawnclient'* ]] || { echo "${process#/proc/}" && return; }
  done
}

# stop_tree PID pauses the process and its descendants with SIGSTOP, and adds them to `stopped`.
stop_tree() {
  local process status
  kill -STOP "$1" || return
  stopped+=("$1")
  for process in /proc/[0-9]*; do
    read -r status <"$process/stat" && [[ ${status##*) } == ?" $1 "* ]] && stop_tree "${process#/proc/}"
  done
}
