# shellcheck shell=bash
# Prints the rc lines for the Bazel that is reading a pipe, and tells the agent what the job's log should say about it.
# If anything goes wrong it prints nothing, and Bazel runs as it would without Warmforge.
#
# Run by: the pipe server of bazel.sh, or in a container the Docker proxy, each time a Bazel command starts.
# Usage: answer.sh PIPE STATE_FOLDER CONTAINER_START [CONTAINER_IMAGE]
#   STATE_FOLDER     keeps hashes from one build of the job to the next
#   CONTAINER_START  seconds since the epoch; a file that changed later does not come from the image
#   CONTAINER_IMAGE  the image's id, given only inside a container that the job started
# Reads: settings.sh, and that Bazel's command line, environment and working folder from /proc.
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

# conclude OUTCOME [DETAIL] reports to the agent and exits. agent/bazel_notes.py lists the outcomes.
conclude() {
  local outcome=$1 detail=$2
  ask_agent bazel 2 outcome detail
  exit 0
}

# Sets `readers` to the /proc/PID folder of each process that has the pipe open read-only.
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
    [[ -z $container_image ]] || exit 1 # the reader belongs to another user, whom the proxy tries next
    ((SECONDS < deadline)) || conclude hidden
    sleep 0.02
  done
}

# inspect_reader /proc/PID sets `variables` (its environment), start_folder and workspace, and splits its command line.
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

# Prints options that only some versions have. Bazel stops at an option that it does not know.
options_for_version() {
  local version guards_by_choice='^bazel ([5-7]\.|8\.[0-2]\.)' known='^bazel [5-9]\.'
  version=$(timeout -s KILL 10 "$1/exe" --version </dev/null)
  # Without this, a source that changes while its action runs leaves a wrong result in the cache.
  [[ ! $version =~ $guards_by_choice ]] || echo build --experimental_guard_against_concurrent_changes
  # Without these, a cache hit leaves no .d and .jdeps files on the disk.
  [[ ! $version =~ $known ]] || echo build --noexperimental_inmemory_{dotd,jdeps}_files
}

# Prints the --repository_cache lines from bazel.sh. A container gets them from its /etc/bazel.bazelrc instead.
offer_repository_cache() {
  [[ -f $state_folder/downloads && ! " ${options[*]}" =~ \ --(experimental_)?repository_cache= ]] || return 0
  # In the first job of a name, the folder is still empty.
  [[ $command =~ ^(clean|help|info|shutdown|version)$ ]] || use=bazel ask_agent restore-on-use $((downloads_wait + 15)) use
  cat "$state_folder/downloads"
}

declare -A variables=()
await_reader
((${#readers[@]} == 1)) || conclude together
inspect_reader "${readers[0]}"
[[ -n $command ]] || exit 0
# `own` names the project's option that rules our cache out, if any.
if collect_options; then own=$(own_remote_option); else own=--bazelrc; fi
[[ $own == --bazelrc ]] || offer_repository_cache
[[ -n $own ]] || lines=$(options_for_version "${readers[0]}")
if [[ ! $command =~ ^(build|test|run|coverage|mobile-install)$ ]]; then
  # With other options than a build's, a command such as cquery would discard that build's analysis.
  [[ -n $own ]] || echo "$lines"
  exit 0
fi
[[ -z $own ]] || conclude own "$own"

# installed.sh needs the GNU versions of find and xargs.
[[ $(find / -maxdepth 0 -newerct @0 -printf ok | xargs -rd '\n' echo) == ok ]] || conclude no-tools
scratch=$(mktemp -d "$state_folder/scratch.XXXXXX") || conclude failed
trap 'rm -rf "$scratch"' EXIT
installed=$(installed_key) && machine=$(machine_key) || conclude failed
! may_hide_native || machine+=/native

find_readers # a second Bazel may have opened the pipe meanwhile, and one answer cannot serve two
((${#readers[@]} <= 1)) || conclude together
# shellcheck disable=SC2059 # the format comes from the table in protocol/tools.py
printf "$bazel_rc_format\n%s\n" "$cache_url/bazel/$installed/$machine" "$lines"
conclude used "$installed"
