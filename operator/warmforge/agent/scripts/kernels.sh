# shellcheck shell=bash
# Starts the kernel caches' watcher (agent/kernels), and talks to it through two pipes in its folder.
#
# Sourced by: entrypoint.sh, the job hooks, step.sh, and in a container pool container-caches.sh.
# Reads: settings.sh (keeps_kernels, runner_dir, agent_port), and WARMFORGE_KERNEL_CACHES, which turns it off with 0.

# Any file that is written after `pod-start` is not the image's.
configure_kernels() {
  local folder=$runner_dir/_kernels
  command -p rm -rf "$folder"
  ((keeps_kernels)) && [[ ${WARMFORGE_KERNEL_CACHES-} != 0 ]] || return 0
  command -p mkdir "$folder" && command -p mkfifo "$folder"/{requests,answers} && : >"$folder/pod-start"
} 2>/dev/null

start_kernel_watcher() {
  local folder=$runner_dir/_kernels libraries=$tools_dir/runtime/lib
  [[ -e $folder/pod-start && ! -e $folder/pid ]] || return 0
  (
    set -m # a process group of its own, which no step's signal reaches
    unset LD_PRELOAD RUNNER_TRACKING_ID # with the second, the runner would end the watcher as a step's leftover
    # Under a name that a step's `pkill -f python` does not match.
    cd / && command -p ln -s "$tools_dir/runtime/python.bin" "$folder/watcher" || exit
    OPENSSL_CONF=/dev/null "$libraries/warmforge-exec" --library-path "$libraries" "$folder/watcher" -I -S -B -X utf8 \
      -c 'from warmforge.agent.kernels.watcher import main; main()' "$tools_dir" "$folder" "$agent_port" &
    echo $! >"$folder/pid"
  ) </dev/null >"$folder/log" 2>&1
}

# ask_kernel_watcher FOLDER REQUEST SECONDS prints the answer. It fails if none comes. Run it in a subshell.
ask_kernel_watcher() {
  local pid status deadline=$((SECONDS + $3)) requests answers
  read -r pid <"$1/pid" && exec {requests}<>"$1/requests" {answers}<>"$1/answers" || return
  echo "$2 $$" >&"$requests"
  # The pipe only ends the wait. The answer is in a file, because a `read` that times out can lose input.
  while [[ ! -e $1/answer-$$ ]] && ((SECONDS < deadline)); do
    read -r status <"/proc/$pid/stat" && [[ ${status##*) } != Z* ]] || deadline=0
    read -r -t 0.2 -u "$answers"
  done
  command -p cat "$1/answer-$$" && command -p rm "$1/answer-$$" && return
  # With no watcher, a step that changes its framework would get the old one's kernels.
  ((deadline == 0)) || kill -KILL "$pid"
  command -p xargs -0 rm -rf <"$1/restored"
  command -p rm -f "$1/pid" "$1/pod-start"
  return 1
} 2>/dev/null

# kernel_variables FOLDER prints the variables that the next step gets, as NAME=value with tabs between them.
kernel_variables() {
  (ask_kernel_watcher "$1" step 45)
}

save_kernels() {
  local folder=$runner_dir/_kernels
  [[ -e $folder/pid ]] || return 0
  (ask_kernel_watcher "$folder" finish 180) || echo "Warmforge: The kernel caches were not saved, because their watcher has ended."
  command -p rm -f "$folder/pid" "$folder/pod-start"
}
