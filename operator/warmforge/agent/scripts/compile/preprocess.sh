# shellcheck shell=bash
# Runs the preprocessor for a project's own ccache, and adds our key to the output, which that ccache hashes.

# shellcheck source=key.sh
source "${BASH_SOURCE[0]%/*}/key.sh"

# ccache leaves options out of the preprocessor's command, so the compile is read from ccache's own.
typed=()
while IFS= read -r -d '' argument; do
  typed+=("$argument")
done <"/proc/$PPID/cmdline"
while [[ ${typed[0]##*/} == ccache* || ${typed[0]} == *=* ]]; do
  typed=("${typed[@]:1}")
done
find_key "$1" "${typed[@]:1}" 2>/dev/null && "$@" || exit 1

while (($# > 1)); do
  [[ $1 != -o ]] || exec >>"$2" # some versions of ccache read a file
  shift
done
printf '# 1 "<warmforge %s>"\n' "$key"
