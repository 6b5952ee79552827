# shellcheck shell=bash
# Runs ninja with no more jobs than fit the pod. It only ever lowers the number that ninja would choose.
#
# Run by: any step that calls ninja, through the wrapper that machine.sh writes.
# Usage: ninja.sh IMAGES_NINJA MAX_JOBS ARGUMENT...   ($0 is the wrapper)

# Prints the ninja that the job would get without our wrapper. A step may have installed a newer one than the image's.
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

# would_exceed NINJA JOBS succeeds if this ninja, left alone, would run more than JOBS commands at once.
would_exceed() {
  local default='default=([0-9]+) on this system' before_jobserver='^1\.([0-9]|1[0-2])\.[0-9]+(\.git)?$'
  # A script named ninja may pass its own -j, and from 1.13 ninja obeys Make's jobserver. Our -j would override either.
  ! is_script "$1" || [[ $(<"$1") != *-j* ]] || return
  [[ $MAKEFLAGS != *--jobserver-auth=fifo:* || $("$1" --version) =~ $before_jobserver ]] || return
  [[ $("$1" --help 2>&1) =~ $default ]] && ((BASH_REMATCH[1] > $2))
}

# A step may have put a script of its own around this wrapper. When that script calls us back, run the image's ninja.
[[ -z $WARMFORGE_NINJA_CALLS_BACK ]] && ninja_program=$(next_ninja) || ninja_program=$1
unset WARMFORGE_NINJA_CALLS_BACK
if is_script "$ninja_program" 2>/dev/null && [[ $(<"$ninja_program") == *"$0"* ]]; then
  export WARMFORGE_NINJA_CALLS_BACK=1
fi
# The user's own -j comes after ours, and wins.
! would_exceed "$ninja_program" "$2" </dev/null 2>/dev/null || hand_over "$ninja_program" "-j$2" "${@:3}"
hand_over "$ninja_program" "${@:3}"
