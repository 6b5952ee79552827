# shellcheck shell=sh
# Stands in for cc1 and cc1plus, the stages in which GCC turns a source into assembly, and caches that step.
#
# GCC looks for its stages in the folders of COMPILER_PATH first. So this reaches a GCC that any build system starts,
# by name or by path, while `which gcc` and the commands that a build prints or keeps stay as they are. The exception is
# a GCC that is not in the folder that it was built for: that one prefers the stages beside it.
#
# Sourced by: gcc/cc1 and gcc/cc1plus, which GCC's driver runs with the real stage's arguments.
# Reads: COLLECT_GCC and COLLECT_GCC_OPTIONS, which the driver sets.

tools_dir=${0%/gcc/*}
stage=${0##*/}

# Prints the path of the stage that the driver would have run without us.
find_stage() {
  driver=${COLLECT_GCC:-gcc}
  # PATH may have another program of the driver's name. The shell drops the zero bytes between the parent's arguments.
  case $driver in */*) ;; *)
    read -r parent <"/proc/$PPID/cmdline"
    case $parent in "$driver"*) driver=/proc/$PPID/exe ;; esac
    ;;
  esac
  others=:$COMPILER_PATH:
  while [ "${others#*":$tools_dir/gcc:"}" != "$others" ]; do
    others=${others%%":$tools_dir/gcc:"*}:${others#*":$tools_dir/gcc:"}
  done
  others=${others#:}
  COMPILER_PATH=${others%:}
  [ -n "$COMPILER_PATH" ] || unset COMPILER_PATH
  exec "$driver" "-print-prog-name=$stage"
}

# A configure script's trial compiles take less time than the launcher. So of the compiles that a shell script starts,
# only those below Make are cached. Other programs' compiles are, if they make an object file.
is_part_of_a_build() {
  case " $* " in *' -E '* | *' conftest.'* | *' /dev/null '* | */CMakeFiles/*Compiler* | */go-build[0-9]*) return 1 ;; esac
  [ -z "$MAKELEVEL" ] || return 0
  case $COLLECT_GCC_OPTIONS in *"'-c'"*) ;; *) return 1 ;; esac
  read -r status <"/proc/$PPID/stat" || return
  status=${status##*) ? }
  read -r caller <"/proc/${status%% *}/comm" || return
  case $caller in *sh | configure) ;; *) return 0 ;; esac
  read -r caller <"/proc/${status%% *}/cmdline"
  case $caller in sh-c* | /bin/sh-c*) ;; *) return 1 ;; esac # as Ninja and SCons start a command
}

real=$(find_stage 2>/dev/null)
# shellcheck disable=SC3013
if [ ! -x "$real" ] || [ "$real" -ef "$0" ]; then
  driver=${COLLECT_GCC:-gcc}
  printf "%s: fatal error: cannot execute '%s': execvp: No such file or directory\n" "${driver##*/}" "$stage" >&2
  echo "compilation terminated." >&2
  exit 1
fi
if [ -z "$CCACHE_DISABLE" ] && is_part_of_a_build "$@" 2>/dev/null; then
  # shellcheck source=front.sh
  . "$tools_dir/compile/front.sh"
  [ "$CCACHE_REMOTE_STORAGE" != "$cache_url/ccache" ] || start_launcher gcc-stage "$real" "$@"
fi
exec "$real" "$@"
