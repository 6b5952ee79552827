# shellcheck shell=sh
# Functions for the scripts that start the launcher, which is the package warmforge.launcher. Plain sh, because a job's
# container may have no bash.
#
# Sourced, for each compile, by:
#   compiler-launcher        which CMake runs, and make/recipe.sh adds to a recipe
#   bin/ccache, bin/sccache  which a build runs by name from PATH, with the real program's arguments, or through a link
#                            that is named like a compiler (cc -> ccache)
#   ccache-preprocessor, torch-nvcc and compile/gcc-stage.sh
# Reads: tools_dir, and settings.sh (cache_url, compiler_cache, relocatable).
#
# When CMake's compiler is such a link, the script behind it is hashed into the compile's key like any compiler. So any
# edit to bin/ccache or bin/sccache, even to a comment, makes those builds miss once.

{ set +eux; } 2>/dev/null # bash takes these from an exported SHELLOPTS
# shellcheck source=/dev/null
. "$tools_dir/settings.sh"
programs=$tools_dir/programs/bin
scratch_dir=/tmp/warmforge-compile

# start_launcher ROLE ARGUMENT... returns only if the launcher cannot run here. launcher/invocation.py lists the roles.
# This is what runtime/python does, without starting a second shell.
start_launcher() {
  [ -r /proc/self/environ ] && [ -x "$tools_dir/runtime/lib/warmforge-exec" ] || return 0
  set -- "$tools_dir" "$cache_url" "$compiler_cache" "$relocatable" "${LD_PRELOAD-}" "$@"
  unset LD_PRELOAD
  exec "$tools_dir/runtime/lib/warmforge-exec" --library-path "$tools_dir/runtime/lib" "$tools_dir/runtime/python.bin" \
    -I -S -B -X utf8 -c 'from warmforge.launcher.main import main; main()' "$@"
}

# launch ROLE COMPILER ARGUMENT... runs the compile and does not return.
launch() {
  case ${2##*/} in
  ccache | sccache | distcc | icecc | compiler-launcher) ;; # another launcher; ours call back with the real compiler
  *) case "$* " in ccache\ * | *' -c '* | *' --compile '* | *' -dc '* | *' --device-c '*) start_launcher "$@" ;; esac ;;
  esac
  shift
  exec "$@"
}

# launch_in_place_of ROLE NAME ARGUMENT... handles a link such as cc -> ccache: it launches the real NAME from PATH.
launch_in_place_of() {
  role=$1
  compiler=$(find_own "$2") || {
    echo "Could not find compiler \"$2\" in PATH" >&2
    exit 1
  }
  shift 2
  launch "$role" "$compiler" "$@"
}

# run_with_all_variables PROGRAM ARGUMENT... is like exec, but also passes on the variables that sh drops for their
# names, such as CARGO_BIN_EXE_my-app.
run_with_all_variables() {
  dropped=$(grep -zE '^[A-Za-z_][^=[:cntrl:]]*[-.][^=[:cntrl:]]*=[^[:cntrl:]]*$' "/proc/$$/environ" 2>/dev/null | tr '\0' '\n')
  [ -n "$dropped" ] || exec "$@"
  IFS='
'
  set -f
  # shellcheck disable=SC2086
  exec env $dropped "$@"
}

# find_own NAME prints the first program of that name on PATH that is not one of ours.
find_own() (
  IFS=:
  set -f
  for folder in $PATH; do
    candidate=${folder:-.}/$1
    [ -f "$candidate" ] && [ -x "$candidate" ] || continue
    # shellcheck disable=SC3013
    [ "$candidate" -ef "$0" ] || [ "$candidate" -ef "$tools_dir/bin/ccache" ] ||
      [ "$candidate" -ef "$tools_dir/bin/sccache" ] || {
      echo "$candidate"
      exit 0
    }
  done
  exit 1
)
