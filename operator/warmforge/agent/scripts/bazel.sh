# shellcheck shell=bash
# Points Bazel at the agent's cache.
#
# The right options depend on each build's own options, and on the tools that earlier steps installed. So ~/.bazelrc
# gets a `try-import` of a named pipe, which every Bazel version reads however it is started. A background server,
# started here, runs bazel/answer.sh for each Bazel that opens the pipe, and writes the output into the pipe.
#
# Sourced by: entrypoint.sh, once, before the runner starts. For a job's containers, see agent/docker/bazel.py.
# Reads: settings.sh and HOME. Keeps its files in $runner_dir/_bazel.

BAZEL_ANSWER_SECONDS=600

# Opens and closes the pipe, which gives end-of-file to any reader that is still blocked on it.
release_pipe() {
  [[ ! -p $1 ]] || : <>"$1"
}

# answer_bazel PIPE CONTAINER_START writes one Bazel's options to descriptor 3, on which the pipe is open.
answer_bazel() {
  local lines
  lines=$(timeout -s KILL "$BAZEL_ANSWER_SECONDS" "$BASH" "$tools_dir/bazel/answer.sh" "$PWD/$1" "$PWD" "$2" 3>&-) &&
    printf '%s\n' "$lines" >&3
  exec 3>&-
  sleep 1
  release_pipe "$1"
  rm -f "$1"
}

# Each Bazel gets a pipe of its own: as soon as one has opened `rc`, a new pipe takes that name.
serve_bazel() {
  local number=0
  while mkfifo -m 644 "pipe$((number + 1))" && ln "pipe$((number + 1))" next && exec 3>"pipe$number"; do
    mv -f next rc || return
    answer_bazel "pipe$number" "$1" >/dev/null &
    exec 3>&-
    number=$((number + 1))
  done
}

# watch_bazel_server PID removes the pipes when the server ends, or Bazel would block on them forever.
# Standard input comes from the server, so end-of-file means that the server has ended.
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

# configure_bazel CACHE_URL
configure_bazel() {
  local rc=$HOME/.bazelrc folder=$runner_dir/_bazel
  if ! start_bazel_server "$folder"; then
    echo "Warmforge: Could not make a pipe in $folder, so Bazel will not use the cache." >&2
  elif ! printf '\n# Added by Warmforge: --remote_cache=%s/bazel/..., unless the build has remote settings.\ntry-import %s\n' \
    "$1" "$folder/rc" >"$folder/import" || ! cat "$folder/import" >>"$rc"; then
    echo "Warmforge: $rc is not writable, so Bazel will not use the cache." >&2
  else
    ln -s "$rc" "$folder/bazelrc" # step.sh restores the import through this link
  fi
}

# point_bazel_at FOLDER makes the folder Bazel's repository cache. answer.sh sends these lines through the pipe, unless
# the project names its own. Written into ~/.bazelrc, they would override the project's .bazelrc.
point_bazel_at() {
  printf '%s --repository_cache=%s\n' build "$1" fetch "$1" query "$1" >"$runner_dir/_bazel/downloads"
}

# Leaves those same lines for the Docker proxy, which adds them to each container's /etc/bazel.bazelrc.
describe_bazel_for_containers() {
  cat "$runner_dir/_bazel/downloads" >"$docker_dir/container.bazelrc" 2>/dev/null
  chmod a+r "$docker_dir/container.bazelrc"
}
