# shellcheck shell=bash
# Computes a compile's key: a hash of everything that its outputs depend on.
#
# The key covers the commands that the compiler would run (plan.sh), the preprocessor's output in each pass, and the
# contents of every source, header and program (scan.sh). A scan takes a run of the preprocessor. So the cache keeps a
# record of the last scan (record.sh), and while that record is still valid, the key is read from it.
#
# Sourced by: launch.sh, preprocess.sh and run-compiler.sh, for each compile.
# Reads: settings.sh, and CCACHE_REMOTE_STORAGE, which shows whether the results go to the agent.

set -f
compile_dir=${BASH_SOURCE[0]%/*}
tools_dir=${compile_dir%/*}
# shellcheck source=front.sh
source "$compile_dir/front.sh"
# shellcheck source=plan.sh
source "$compile_dir/plan.sh"
# shellcheck source=record.sh
source "$compile_dir/record.sh"

checkout='' output_file=''
uses_agent=0
[[ $CCACHE_REMOTE_STORAGE != "$cache_url/ccache" ]] || uses_agent=1

# hash_text prints the hash of its input.
hash_text() {
  "$programs/xxhsum" -q -H2
}

# find_key COMPILER ARGUMENT... fails for a compile that is not safe to cache. Otherwise it sets:
#   key, record  as above
#   family       gcc, clang or nvcc
#   has_record   false if the record cannot replace a later scan, as for a source that uses __DATE__
find_key() {
  local -x LC_ALL=C CCACHE_DISABLE=1 # a compiler that is a wrapper may call a cache too
  [[ -d $scratch_dir ]] || mkdir -m 1777 "$scratch_dir"
  [[ -w $scratch_dir ]] && read_command "$@" && read_plan "$@" || return

  local name
  printf -v name '%q ' "$@"
  name=$(hash_text <<<"$plan$name") || return
  name=${name%% *} has_record=true
  ((uses_agent)) && fetch_record "$name" && record_holds && key=${record%%"$SECTION"*} && return

  # shellcheck source=scan.sh
  source "$compile_dir/scan.sh"
  scan "$@" || return
  [[ $has_record == false ]] || ((!uses_agent)) || store_record "$name"
  return 0
}
