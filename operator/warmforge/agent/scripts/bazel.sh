# shellcheck shell=bash
# Points Bazel at the agent. The right settings depend on each build's options and on what steps have installed, so
# ~/.bazelrc imports a pipe. Every version of Bazel reads it, however it is started, and bazel/answer.sh replies.

BAZEL_ANSWER_SECONDS=600

# Ends the wait of whoever still has this pipe open.
release_pipe() {
  [[ ! -p $1 ]] || : <>"$1"
}

# answer_bazel PIPE START, with the pipe open as descriptor 3.
answer_bazel() {
  local lines
  lines=$(timeout -s KILL "$BAZEL_ANSWER_SECONDS" "$BASH" "$tools_dir/bazel/answer.sh" "$PWD/$1" "$PWD" "$2" 3>&-) &&
    printf '%s\n' "$lines" >&3
  exec 3>&-
  sleep 1
  release_pipe "$1"
  rm -f "$1"
}

# Each reader gets a pipe of its own: once `rc` is opened, the next pipe takes that name.
serve_bazel() {
  local number=0
  while mkfifo -m 644 "pipe$((number + 1))" && ln "pipe$((number + 1))" next && exec 3>"pipe$number"; do
    mv -f next rc || return
    answer_bazel "pipe$number" "$1" >/dev/null &
    exec 3>&-
    number=$((number + 1))
  done
}

# Bazel would wait for good at a pipe that nobody serves. The server's end of standard input closes when it ends.
watch_bazel_server() {
  local pipe
  while read -r -t 2 || (($? > 128)); do
    kill -0 $$ || (: <>"/dev/tcp/127.0.0.1/$agent_port") || break # the pod is gone
    [[ -p rc ]] || break
  done
  rm -f rc next
  for pipe in pipe*; do release_pipe "$pipe"; done
  kill "$1"
}

start_bazel_server() (
  local start
  start=$(date +%s.%N) && mkdir "$1" && cd "$1" && mkfifo -m 644 pipe0 || exit
  trap - TERM INT
  unset BASH_ENV
  exec </dev/null >/dev/null 2>&1
  exec 4< <(serve_bazel "$start")
  watch_bazel_server $! <&4 &
  ln pipe0 rc
)

configure_bazel() {
  local rc=$HOME/.bazelrc folder=$runner_dir/_bazel
  if ! start_bazel_server "$folder"; then
    echo "Warmforge: Could not make a pipe in $folder, so Bazel will not use the cache." >&2
  elif ! printf '\n# Added by Warmforge: --remote_cache=%s/bazel/..., unless the build has remote settings.\ntry-import %s\n' \
    "$1" "$folder/rc" >"$folder/import" || ! cat "$folder/import" >>"$rc"; then
    echo "Warmforge: $rc is not writable, so Bazel will not use the cache." >&2
  else
    ln -s "$rc" "$folder/bazelrc" # for step.sh
  fi
}

# These lines go through the pipe, because in ~/.bazelrc they would win over the project's own.
point_bazel_at() {
  printf '%s --repository_cache=%s\n' build "$1" fetch "$1" query "$1" >"$runner_dir/_bazel/downloads"
}

describe_bazel_for_containers() {
  cat "$runner_dir/_bazel/downloads" >"$docker_dir/container.bazelrc" 2>/dev/null
  chmod a+r "$docker_dir/container.bazelrc"
}
