# shellcheck shell=bash
# Prints the rc lines for the Bazel that is reading a pipe, and tells the agent what the job's log should say.
# If anything goes wrong it prints nothing, and Bazel runs as it would without Warmforge.
#
# Usage: answer.sh PIPE STATE_FOLDER CONTAINER_START [CONTAINER_IMAGE]
pipe=$1 state_folder=$2 container_start=$3 container_image=$4
export LC_ALL=C PATH=/usr/bin:/bin:$PATH
shopt -s nullglob
# shellcheck source=../agent.sh
source "${BASH_SOURCE[0]%/*/*}/agent.sh"
# shellcheck source=options.sh
source "$tools_dir/bazel/options.sh"
# shellcheck source=installed.sh
source "$tools_dir/bazel/installed.sh"
# shellcheck source=hardware.sh
source "$tools_dir/bazel/hardware.sh"
[[ -z $container_image ]] || agent_host=$docker_bridge

digest() {
  local sum
  sum=$(sha256sum) && echo "${sum:0:32}"
}

# conclude OUTCOME [DETAIL], with an outcome of agent/bazel.py.
conclude() {
  local outcome=$1 detail=$2
  ask_agent bazel 2 outcome detail
  exit 0
}

# Sets readers, to a folder in /proc for each.
find_readers() {
  local descriptor name flags
  readers=()
  for descriptor in /proc/[0-9]*/fd/*; do
    [[ $descriptor -ef $pipe ]] || continue
    while read -r name flags && [[ $name != flags: ]]; do :; done <"${descriptor/\/fd\///fdinfo/}"
    [[ $name != flags: ]] || ((8#$flags & 3)) || readers+=("${descriptor%/fd/*}")
  done
}

# A reader shows in /proc a moment after the pipe has opened.
await_reader() {
  local deadline=$((SECONDS + 2))
  until find_readers && ((${#readers[@]})); do
    [[ -z $container_image ]] || exit 1 # that moment is over, and the proxy tries the next user
    ((SECONDS < deadline)) || conclude hidden
    sleep 0.02
  done
}

inspect_reader() {
  local item arguments=()
  [[ $1/root -ef / && $(readlink "$1/ns/mnt") == "$(readlink /proc/self/ns/mnt)" ]] || conclude hidden
  while IFS= read -r -d '' item; do arguments+=("$item"); done <"$1/cmdline"
  while IFS= read -r -d '' item; do [[ $item != [!=]*=* ]] || variables[${item%%=*}]=${item#*=}; done <"$1/environ"
  split_command_line "${arguments[@]:1}"
  start_folder=$(readlink -e "$1/cwd") || conclude hidden
  workspace=$start_folder
  until [[ -f $workspace/MODULE.bazel || -f $workspace/REPO.bazel || -f $workspace/WORKSPACE || -f $workspace/WORKSPACE.bazel ]]; do
    [[ -n $workspace ]] || exit 0
    workspace=${workspace%/*}
  done
  workspace=${workspace:-/}
}

# An option that this version lacks would be fatal.
options_for_version() {
  local version guards_by_choice='^bazel ([5-7]\.|8\.[0-2]\.)' known='^bazel [5-9]\.'
  version=$(timeout -s KILL 10 "$1/exe" --version </dev/null)
  # Or a source that changes during its action leaves a wrong result.
  [[ ! $version =~ $guards_by_choice ]] || echo build --experimental_guard_against_concurrent_changes
  # Or a hit leaves no .d and .jdeps files.
  [[ ! $version =~ $known ]] || echo build --noexperimental_inmemory_{dotd,jdeps}_files
}

# A container has no such file: its /etc/bazel.bazelrc has the lines.
offer_repository_cache() {
  [[ ! -f $state_folder/downloads || " ${options[*]}" =~ \ --(experimental_)?repository_cache= ]] ||
    cat "$state_folder/downloads"
}

declare -A variables=()
await_reader
((${#readers[@]} == 1)) || conclude together
inspect_reader "${readers[0]}"
[[ -n $command ]] || exit 0
if collect_options; then own=$(own_remote_option); else own=--bazelrc; fi
[[ $own == --bazelrc ]] || offer_repository_cache
[[ -n $own ]] || lines=$(options_for_version "${readers[0]}")
if [[ ! $command =~ ^(build|test|run|coverage|mobile-install)$ ]]; then
  # With other options than a build's, a command such as cquery would discard that build's analysis.
  [[ -n $own ]] || echo "$lines"
  exit 0
fi
[[ -z $own ]] || conclude own "$own"

[[ $(find / -maxdepth 0 -newerct @0 -printf ok | xargs -rd '\n' echo) == ok ]] || conclude no-tools
scratch=$(mktemp -d "$state_folder/scratch.XXXXXX") || conclude failed
trap 'rm -rf "$scratch"' EXIT
installed=$(installed_key) && machine=$(machine_key) || conclude failed
! may_hide_native || machine+=/native

find_readers # one answer cannot serve two
((${#readers[@]} <= 1)) || conclude together
# shellcheck disable=SC2059 # the format comes from the table in protocol/tools.py
printf "$bazel_rc_format\n%s\n" "$cache_url/bazel/$installed/$machine" "$lines"
conclude used "$installed"
