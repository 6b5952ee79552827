# shellcheck shell=bash
# Runs the compile as it was typed, rather than as ccache rearranged it, and checks that its inputs stayed the same.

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
# If not, the output may not belong to the key. Then ccache stores nothing, and the launcher compiles again.
[[ -z $record ]] || record_holds 2>/dev/null
