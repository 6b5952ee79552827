# shellcheck shell=bash
# The job's side of a Docker pool. Each function does nothing in other pools.

DOCKER_START_SECONDS=180

# The daemon can mount only what lies on a volume that it shares.
share_home() {
  [[ -n $docker_bridge && $HOME != "$runner_dir/_home" ]] || return 0
  mkdir -p "$runner_dir/_home"
  [[ $HOME == / ]] || cp -RP "$HOME"/.[!.]* "$runner_dir/_home" 2>/dev/null
  export HOME=$runner_dir/_home
}

open_directories() {
  [[ -z $docker_bridge ]] || timeout 120 cat "$docker_dir/open-directories"
}

# What the proxy gives each new container.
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
  { [[ $compiler_cache != sccache ]] || printf '%s' "$docker_bridge"; } >"$docker_dir/container.unproxied"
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
  [[ -e $HOME/.docker/cli-plugins ]] || { mkdir "$HOME/.docker/cli-plugins" && link_docker_plugins; }
  open_directories
}

link_docker_plugins() {
  local plugin
  for plugin in "$docker_dir"/bin/cli-plugins/*; do
    [[ ! -f $plugin ]] || ln -s "$plugin" "$HOME/.docker/cli-plugins/"
  done
}
