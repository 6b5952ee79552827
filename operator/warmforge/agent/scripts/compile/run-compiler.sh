# shellcheck shell=bash
# Runs the compile as it was typed, rather than as ccache rearranged it, and checks that no input changed meanwhile.
#
# Run by: run-compiler, on each miss.
# Usage: run-compiler.sh COMPILER ARGUMENT...
# Reads, from launch.sh: WARMFORGE_COMPILE, a descriptor with the typed command and the record, and WARMFORGE_LAUNCHER,
# the process to signal.

# shellcheck source=key.sh
source "${BASH_SOURCE[0]%/*}/key.sh"

IFS= read -r -d "$SECTION" -u "$WARMFORGE_COMPILE" typed
record=$(cat <&"$WARMFORGE_COMPILE")
exec {WARMFORGE_COMPILE}<&-
[[ -z $typed ]] || eval "set -- $typed"

"$@" || {
  status=$?
  kill -USR1 "$WARMFORGE_LAUNCHER"
  exit "$status"
}
[[ -z $record ]] || record_holds 2>/dev/null || {
  kill -USR2 "$WARMFORGE_LAUNCHER"
  exit 1 # so that ccache stores nothing, since the output may not belong to the key
}
