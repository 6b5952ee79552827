# shellcheck shell=bash
# The runner loads `.env` from its folder, over its environment. There, a hook or PATH would replace Warmforge's.

# adopt_env_file FILE moves those variables from the file to this environment, as if the image had set them. The file is
# written anew, so that the runner finds no line that this did not see.
adopt_env_file() {
  local LC_ALL=C text='' piece line kept=()
  [[ -e $1 ]] || return 0
  [[ -r $1 ]] || return 1
  # The runner also reads UTF-16, a byte order mark, and lines that end with a carriage return.
  while IFS= read -r -d '' piece; do text+=$piece; done <"$1"
  text+=$piece
  text=${text#$'\xef\xbb\xbf'} text=${text#$'\xff\xfe'} text=${text#$'\xfe\xff'}
  while IFS= read -r line; do
    case $line in
      '' | PATH=) ;;
      PATH=* | ACTIONS_RUNNER_HOOK_JOB_STARTED=* | ACTIONS_RUNNER_HOOK_JOB_COMPLETED=*) export "${line?}" ;;
      *) kept+=("$line") ;;
    esac
  done <<<"${text//$'\r'/$'\n'}"
  command -p rm -f "$1" && printf '%s\n' '' "${kept[@]}" >"$1"
}
