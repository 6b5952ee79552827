# shellcheck shell=bash
# Points the build tools at the agent's cache.
#
# Sourced by: entrypoint.sh, once, before the runner starts.
# Reads: settings.sh, and tool-variables.sh, which the agent renders from the table in protocol/tools.py.

# preset NAME VALUE exports the variable, unless the pool or the image has set it, even to an empty value.
preset() {
  [[ -n ${!1+set} ]] || export "$1=$2"
}

# share_with_containers NAME... has a Docker pool's proxy pass these variables on to each new container.
container_variables=()
share_with_containers() {
  container_variables+=("$@")
}

# tool-variables.sh calls these two functions.
preset_and_share() {
  preset "$1" "$2"
  share_with_containers "$1"
}

none_is_set() {
  local name
  for name; do
    [[ -z ${!name+set} ]] || return 1
  done
}

# bypass_proxy_for HOST adds the host to no_proxy and NO_PROXY.
bypass_proxy_for() {
  # Tools differ in which spelling they read, so a missing variable starts as a copy of the other.
  local lower=${no_proxy-${NO_PROXY-}} upper=${NO_PROXY-${no_proxy-}}
  [[ $lower == '*' || ,$lower, == *",$1,"* ]] || lower=${lower:+$lower,}$1
  [[ $upper == '*' || ,$upper, == *",$1,"* ]] || upper=${upper:+$upper,}$1
  export no_proxy=$lower NO_PROXY=$upper
}

configure_caches() {
  configure_bazel "$cache_url"
  ((!tools_on_path)) || [[ :$PATH == ":$tools_dir/bin:"* ]] || export PATH=$tools_dir/bin:$PATH
  # shellcheck source=/dev/null
  source "$tools_dir/tool-variables.sh"
  ((!needs_no_proxy)) || bypass_proxy_for "${docker_bridge:-127.0.0.1}"
}
