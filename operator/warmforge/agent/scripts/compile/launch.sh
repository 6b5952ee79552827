# shellcheck shell=bash
# Runs one compile through the cache. If that is unsafe or fails, runs the compile just as it was typed.
#
# ccache, or sccache, only stores and restores the outputs. key.sh decides what those outputs depend on.
#
# Run by: `launch` in front.sh, for each compile.
# Usage: launch.sh ROLE COMPILER ARGUMENT...   (front.sh explains ROLE)
# Reads: settings.sh, the CCACHE_* variables, and WARMFORGE_CHECKOUT or else GITHUB_WORKSPACE.

# shellcheck source=key.sh
source "${BASH_SOURCE[0]%/*}/key.sh"
role=$1
shift
typed=("$@")
# `base` is the base_dir of the project's own ccache. `dependencies` is the -MF file, if its paths need restoring.
base='' dependencies=''

# For cache.relocatable: makes paths inside the checkout relative, so that a checkout elsewhere has the same command.
relocate() {
  local root=${WARMFORGE_CHECKOUT:-$GITHUB_WORKSPACE} inside up=. index option given=" ${typed[*]}"
  root=${root%/} inside=${PWD#"$root"}
  [[ $root == /* && $PWD/ == "$root"/* ]] || return
  inside=${inside//[^\/]/}
  [[ -z $inside ]] || up=..${inside#/} up=${up//\//\/..}
  [[ $up -ef $root ]] || return
  for index in "${!typed[@]}"; do
    for option in '' -I -isystem -isystem= -iquote -idirafter -include --sysroot=; do
      [[ ${typed[index]}/ != "$option$root"/* ]] || typed[index]=$option$up${typed[index]#"$option$root"}
    done
  done
  # Ninja matches a generated header by its exact path, so the dependency file must get the absolute paths back.
  [[ $up == . || $given == *[\ I=]../* || ! $given =~ \ -MF\ ([^\ ]+) ]] || dependencies=${BASH_REMATCH[1]}
  checkout=$root way_up=$up
}

restore_dependencies() {
  local text root=${checkout// /\\ }
  [[ -f $dependencies ]] && text=$(<"$dependencies") || return
  text=${text//" $way_up/"/" $root/"}
  echo "${text//$'\n'"$way_up/"/$'\n'"$root/"}" >"$dependencies"
}

# Honours the project's own ccache settings that change which compiler runs, or what the compiler writes.
read_own_settings() {
  local settings
  settings=$("$programs/ccache" --show-config 2>/dev/null)
  # With these settings ccache runs on its own. CCACHE_PREFIX_CPP still adds our key to its hash.
  [[ ! $settings =~ \)\ (prefix_command|compiler|path)\ =\ [[:graph:]] ]] || exec "$programs/ccache" "${typed[@]}"
  [[ ! $settings =~ \)\ base_dir\ =\ ([^$'\n']+) ]] || base=${BASH_REMATCH[1]}
}

# Exits with the compile's status. Returns only if ccache itself failed, and the caller then runs the plain compile.
with_ccache() {
  local argument arguments=() outcome='' status
  local settings=(
    "prefix_command=$compile_dir/run-compiler" prefix_command_cpp=true depend_mode=false "direct_mode=$has_record"
    'sloppiness=pch_defines,time_macros' hash_dir=false hard_link=false file_clone=false inode_cache=false
    ignore_options= compiler= "compiler_type=$family" "temporary_dir=$scratch_dir"
  )
  [[ $role == ccache ]] || settings+=(remote_only=true umask=000 "cache_dir=${CCACHE_DIR:-$scratch_dir}")
  ((!uses_agent)) || settings+=("remote_storage=$cache_url/ccache/checked")
  for argument in "${typed[@]}"; do # ccache takes the option after nvcc's -G for its value
    [[ $family == nvcc && $argument == -G && -z $base ]] || arguments+=("$argument")
  done

  # For run-compiler.sh: this process, and a descriptor from which to read the typed command and the record.
  local -x WARMFORGE_LAUNCHER=$$ WARMFORGE_COMPILE
  local command=''
  [[ -n $base ]] || printf -v command '%q ' "${typed[@]}"
  exec {WARMFORGE_COMPILE}<<<"$command$SECTION$record" || return
  # run-compiler.sh signals why ccache is about to fail: the compiler failed, or it succeeded but an input changed.
  trap 'outcome=failed' USR1
  trap 'outcome=compiled' USR2
  (
    [[ $role == ccache ]] || forget_ccache_settings
    exec "$programs/ccache" "${settings[@]}" "base_dir=$base" "compiler_check=string:$key $base" "${arguments[@]}"
  )
  status=$?
  [[ $outcome != compiled ]] || exit 0
  ((status != 0)) && [[ -z $outcome ]] || exit "$status"
  exec {WARMFORGE_COMPILE}<&-
}

# The project has no ccache of its own, so its CCACHE_* variables were not meant for ours. The harmless ones stay.
forget_ccache_settings() {
  local name
  for name in "${!CCACHE_@}"; do
    case ${name#CCACHE_} in LOGFILE | NAMESPACE | READONLY | RECACHE | *_STORAGE | STATSLOG) ;; *) unset "$name" ;; esac
  done
}

# Exits on success. After any failure it returns, and the caller runs the plain compile: sccache splits a compile into
# steps, and some of those fail where the compiler would not.
with_sccache() {
  local agent=${cache_url#*//} hosts=${NO_PROXY:-$no_proxy} messages
  # sccache loses these extra outputs on a hit. It also garbles a dependency file with several targets or escaped names.
  [[ ! $plan =~ -fstack-usage|-stack-usage-file|-fcallgraph-info ]] || return
  [[ ! $(printf '%q\n' "${typed[@]}") =~ -M[TQ].*-M[TQ]|(-o|-M[TQ]).[^$'\n']*\\ ]] || return
  # A workflow's own no_proxy replaces the one that names the agent.
  local -x NO_PROXY=${hosts:+$hosts,}${agent%:*} SCCACHE_C_CUSTOM_CACHE_BUSTER=$key CCACHE_DISABLE=1
  { messages=$("$programs/sccache" "${typed[@]}" 2>&1 >&"$output" {output}>&- && echo .); } {output}>&1 || return
  printf '%s' "${messages%.}" >&2
  exit 0
}

[[ $role != ccache ]] || read_own_settings
((!relocatable)) || relocate
[[ -z $dependencies ]] || trap restore_dependencies EXIT
engine=with_ccache
[[ $compiler_cache != sccache || $role == ccache ]] || engine=with_sccache
case $CCACHE_DISABLE in
'' | 0 | false | no)
  [[ $role != ccache && $engine == with_ccache && -z $CCACHE_REMOTE_STORAGE$CCACHE_SECONDARY_STORAGE ]] ||
    { find_key "${typed[@]}" 2>/dev/null && unset CCACHE_DISABLE && "$engine"; }
  ;;
esac
[[ -n $dependencies ]] || exec "${typed[@]}"
"${typed[@]}"
