# shellcheck shell=bash
# Points Bazel at the agent.

# With every output on disk, as without a cache, an entry that goes missing mid-build cannot fail the build.
bazel_settings() {
  printf 'build --remote_cache=%s/bazel\nbuild --remote_download_outputs=all\n' "$1"
}

configure_bazel() {
  local rc=$HOME/.bazelrc
  [[ -r $rc && $'\n'$(<"$rc") =~ $'\n'(build|common)[[:blank:]][^$'\n']*--remote_cache[=\ ] ]] && return
  printf '\n# Added by Warmforge\n%s\n' "$(bazel_settings "$1")" >>"$rc" ||
    echo "Warmforge: $rc is not writable, so Bazel will not use the cache." >&2
}

point_bazel_at() {
  local rc
  for rc in /etc/bazel.bazelrc "$HOME/.bazelrc"; do
    [[ -r $rc && $'\n'$(<"$rc") =~ $'\n'(build|common)[[:blank:]][^$'\n']*--repository_cache[=\ ] ]] && return
  done
  printf '%s --repository_cache=%s\n' build "$1" fetch "$1" query "$1" >>"$HOME/.bazelrc"
}

describe_bazel_for_containers() {
  local line
  while read -r line; do
    [[ $line != *"--repository_cache=$directories_dir/"* ]] || printf '%s\n' "$line"
  done <"$HOME/.bazelrc" >"$docker_dir/container.bazelrc"
  bazel_settings "$agent_url" >>"$docker_dir/container.bazelrc"
  chmod a+r "$docker_dir/container.bazelrc"
}
