# shellcheck shell=bash
# Keeps the runner's `.env` file from turning Warmforge's hooks off. The runner loads that file over its environment, so
# a hook variable or PATH in it would replace ours.
#
# Sourced by: entrypoint.sh, before anything else is set up.
# Reads and rewrites: $runner_dir/.env, which comes from the runner image.

# adopt_env_file FILE moves the hook variables and PATH from the file to this environment, as if the image had set them.
# The file is rewritten from the lines that were checked, so no encoding can hide a line from this function.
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
      ACTIONS_RUNNER_CONTAINER_HOOKS=* | ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER=*) export "${line?}" ;;
      *) kept+=("$line") ;;
    esac
  done <<<"${text//$'\r'/$'\n'}"
  command -p rm -f "$1" && printf '%s\n' '' "${kept[@]}" >"$1"
}
