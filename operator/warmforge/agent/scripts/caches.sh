# shellcheck shell=bash
# Points Bazel, sccache and ccache at the agent. Whatever the pool or the image set stays, even if it is empty.

preset() {
  [[ -n ${!1+set} ]] || export "$1=$2"
}

# share_with_containers VARIABLE... has a Docker pool's proxy pass these on to each new container.
container_variables=()
share_with_containers() {
  container_variables+=("$@")
}

bypass_proxy_for() {
  # Tools differ in which spelling they read, so one that is missing starts as a copy of the other.
  local lower=${no_proxy-${NO_PROXY-}} upper=${NO_PROXY-${no_proxy-}}
  [[ $lower == '*' || ,$lower, == *",$1,"* ]] || lower=${lower:+$lower,}$1
  [[ $upper == '*' || ,$upper, == *",$1,"* ]] || upper=${upper:+$upper,}$1
  export no_proxy=$lower NO_PROXY=$upper
}

configure_caches() {
  # In a Docker pool, an address that also holds in a container that is handed these variables.
  local host=${docker_bridge:-127.0.0.1}
  agent_url=http://$host:$agent_port
  configure_bazel "$agent_url"
  configure_compilers "$agent_url"
  [[ $compiler_cache != sccache ]] || bypass_proxy_for "$host" # ccache and Bazel use no proxy for their caches
}
