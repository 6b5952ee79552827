# shellcheck shell=bash
# Runs the preprocessor for a project's own ccache, and appends our key to the output, which that ccache then hashes.
#
# Run by: ccache-preprocessor, for each compile of such a ccache.
# Usage: preprocess.sh COMPILER ARGUMENT...
# Reads: also the command line of the parent process, which is that ccache.

# shellcheck source=key.sh
source "${BASH_SOURCE[0]%/*}/key.sh"

# ccache leaves options out of the preprocessor's command, so the full compile is read from ccache's command line.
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
