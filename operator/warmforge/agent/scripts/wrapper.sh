# shellcheck shell=bash
# Writes and supports the wrappers that stand in front of the image's programs: the steps' shells, and ninja.
#
# Sourced by: entrypoint.sh, for write_wrapper; each wrapper that it wrote, for hand_over.

# write_wrapper FILE SCRIPT [ARGUMENT...] writes a program that runs SCRIPT. With -p, bash skips BASH_ENV and SHELLOPTS.
write_wrapper() {
  local file=$1 scripts=${BASH_SOURCE[0]%/*}
  mkdir -p "${file%/*}" &&
    printf '#!%s -p\nsource %q\nsource %q%s "$@"\n' \
      "$BASH" "$scripts/wrapper.sh" "$scripts/$2" "$(printf ' %q' "${@:3}")" >"$file" &&
    chmod a+rx "$file"
}

# hand_over PROGRAM [ARGUMENT...] is like exec. If the caller exported SHELLOPTS or BASHOPTS, the program gets the
# caller's values, where a plain exec would pass on those of this bash.
hand_over() {
  local pair options=()
  [[ $(declare -p SHELLOPTS BASHOPTS) =~ declare\ -[a-z]*x ]] || exec "$@"
  while IFS= read -r -d '' pair; do
    [[ $pair != SHELLOPTS=* && $pair != BASHOPTS=* ]] || options+=("$pair")
  done </proc/$$/environ
  exec /usr/bin/env "${options[@]}" "$@"
}
