# shellcheck shell=bash
# The wrapper around ninja. It takes the image's ninja, the most jobs that fit the pod, and then the user's arguments.
# It only ever lowers the number of jobs that ninja would choose.

# The one that the job would get without us. A step may have installed it.
next_ninja() {
  local PATH=:$PATH: path
  PATH=${PATH#*":${0%/*}:"}
  while read -r path; do
    [[ $path -ef $0 ]] || { printf '%s' "$path" && return; }
  done < <(PATH=${PATH#:} && PATH=${PATH%:} && type -aP ninja)
  return 1
}

is_script() {
  local start
  LC_ALL=C read -r -n 2 start <"$1" && [[ $start == '#!' ]]
}

# would_exceed NINJA JOBS
would_exceed() {
  local default='default=([0-9]+) on this system' before_jobserver='^1\.([0-9]|1[0-2])\.[0-9]+(\.git)?$'
  # A script in its place may have a -j of its own, and Make may share out jobs. Our -j would override either.
  ! is_script "$1" || [[ $(<"$1") != *-j* ]] || return
  [[ $MAKEFLAGS != *--jobserver-auth=fifo:* || $("$1" --version) =~ $before_jobserver ]] || return
  [[ $("$1" --help 2>&1) =~ $default ]] && ((BASH_REMATCH[1] > $2))
}

# A step may have put a script of its own around this wrapper. When that calls back, it means the image's ninja.
[[ -z $WARMFORGE_NINJA_CALLS_BACK ]] && ninja_program=$(next_ninja) || ninja_program=$1
unset WARMFORGE_NINJA_CALLS_BACK
if is_script "$ninja_program" 2>/dev/null && [[ $(<"$ninja_program") == *"$0"* ]]; then
  export WARMFORGE_NINJA_CALLS_BACK=1
fi
# A -j of the user's comes later, and wins.
! would_exceed "$ninja_program" "$2" </dev/null 2>/dev/null || hand_over "$ninja_program" "-j$2" "${@:3}"
hand_over "$ninja_program" "${@:3}"
