# shellcheck shell=bash
# The job's side of a Docker pool. In other pools, where docker_bridge is empty, each entry point does nothing.
#
# Sourced by: entrypoint.sh (share_home, configure_docker) and job-completed.sh (open_downloads, await_saved_builds).
# Reads: settings.sh (docker_bridge, docker_dir, keeps_builds, needs_no_proxy), HOME and PATH.

DOCKER_START_SECONDS=180
SAVE_BUILDS_SECONDS=300

# Moves HOME to the runner's volume, so that `docker run -v ~/x:/x` works. The daemon sees only the shared volumes.
share_home() {
  [[ -n $docker_bridge && $HOME != "$runner_dir/_home" ]] || return 0
  mkdir -p "$runner_dir/_home"
  [[ $HOME != /?* ]] || carry_home_to "$runner_dir/_home" 2>/dev/null
  export HOME=$runner_dir/_home
}

carry_home_to() {
  local entry folders path=''
  cp -RP "$HOME"/.[!.]* "$1"
  # Dot files are copied. The rest is linked, because it may be large, such as a conda installation.
  for entry in "$HOME"/*; do
    if [[ -d $entry && -z $(ls -A "$entry") ]]; then
      mkdir "$1/${entry##*/}"
    elif [[ -e $entry ]]; then
      ln -s "$entry" "$1/"
    fi
  done
  # What `pip install --user` or `cargo install` adds must be found, as in the image's own home.
  IFS=: read -r -a folders <<<"$PATH:"
  for entry in "${folders[@]}"; do
    [[ $entry != "$HOME"/* ]] || path+=:$1${entry#"$HOME"}
    path+=:$entry
  done
  PATH=${path#:}
}

# Has the daemon's container, which runs as root, fix the download caches' permissions. See docker-daemon.sh.
open_downloads() {
  [[ -z $docker_bridge ]] || timeout 120 cat "$docker_dir/open-downloads"
}

# Waits until the Docker proxy has stored the layers of the job's builds (agent/docker/pulls/classic_builds.py).
await_saved_builds() {
  local deadline=$((SECONDS + SAVE_BUILDS_SECONDS))
  while ((keeps_builds && SECONDS < deadline)) && compgen -G "$docker_dir/unsaved-builds/*" >/dev/null; do sleep 0.1; done
}

# Writes the files from which the Docker proxy learns what to give each new container (agent/docker/editor.py).
describe_containers() {
  local name folder folders
  IFS=: read -r -a folders <<<"$PATH"
  for folder in "${folders[@]}"; do
    [[ $folder != "$tools_dir"/* ]] || printf '%s\n' "$folder"
  done >"$docker_dir/container.path"
  for name in "${container_variables[@]}"; do
    [[ -z ${!name+set} ]] || printf '%s=%s\0' "$name" "${!name}"
  done >"$docker_dir/container.env"
  describe_bazel_for_containers
  { ((!needs_no_proxy)) || printf '%s' "$docker_bridge"; } >"$docker_dir/container.unproxied"
  chmod a+r "$docker_dir"/container.{env,path,unproxied}
}

agent_listens_on_bridge() {
  (: <>"/dev/tcp/$docker_bridge/$agent_port") 2>/dev/null
}

configure_docker() {
  [[ -n $docker_bridge ]] || return 0
  export PATH=$PATH:$docker_dir/bin # last, so that the image's own client wins
  preset DOCKER_HOST "unix://$docker_dir/docker.sock"
  describe_containers
  local deadline=$((SECONDS + DOCKER_START_SECONDS)) answer
  until agent_listens_on_bridge && answer=$(docker version 2>&1); do
    ((SECONDS < deadline)) || give_up 1 "Docker did not start; see the log of the container docker. ${answer##*$'\n'}"
    sleep 0.1
  done
  mkdir -p "$HOME/.docker"
  [[ -e $HOME/.docker/cli-plugins ]] || { mkdir "$HOME/.docker/cli-plugins" && copy_docker_plugins; }
  open_downloads
}

# Copies rather than links, because workflows download their own Compose or Buildx over these files.
copy_docker_plugins() {
  local plugin
  for plugin in "$docker_dir"/bin/cli-plugins/*; do
    [[ ! -f $plugin ]] || cp "$plugin" "$HOME/.docker/cli-plugins/"
  done
  if ((keeps_builds)) && [[ -f $docker_dir/bin/cli-plugins/docker-buildx ]]; then
    printf '#!%s -p\nsource %s\n' "$BASH" "$tools_dir/docker-buildx.sh" >"$HOME/.docker/cli-plugins/docker-buildx"
  fi
}
