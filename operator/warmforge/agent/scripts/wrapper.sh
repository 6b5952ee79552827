# shellcheck shell=bash
# For programs of ours that stand in front of one of the image's.

# write_wrapper FILE SCRIPT [ARGUMENT...] writes a program that runs SCRIPT. With -p, bash skips BASH_ENV and SHELLOPTS.
write_wrapper() {
  local file=$1 scripts=${BASH_SOURCE[0]%/*}
  mkdir -p "${file%/*}" &&
    printf '#!%s -p\nsource %q\nsource %q%s "$@"\n' \
      "$BASH" "$scripts/wrapper.sh" "$scripts/$2" "$(printf ' %q' "${@:3}")" >"$file" &&
    chmod a+rx "$file"
}

# hand_over PROGRAM [ARGUMENT...] is exec, with the shell options that the caller had exported in place of this bash's.
hand_over() {
  local pair options=()
  [[ $(declare -p SHELLOPTS BASHOPTS) =~ declare\ -[a-z]*x ]] || exec "$@"
  while IFS= read -r -d '' pair; do
    [[ $pair != SHELLOPTS=* && $pair != BASHOPTS=* ]] || options+=("$pair")
  done </proc/$$/environ
  exec /usr/bin/env "${options[@]}" "$@"
}
