# shellcheck shell=bash
# Lets no step start before the job is admitted, and protects the job-started hook from the image's bash settings.
# It then continues with step.sh.
#
# Run by: the runner, for each step and hook, through the wrappers in $runner_dir/_shells that entrypoint.sh writes.
# Usage: gate.sh RUNNER_PATH SHELL_NAME ARGUMENT...   ($0 is the wrapper)

if [[ $# == 4 && $4 == "${BASH_SOURCE[0]%/*}/job-started.sh" ]]; then
  # With -p, no BASH_ENV, SHELLOPTS or exported function of the image can end the hook early.
  set -- "$1" "$BASH" -p "$4"
elif [[ -n $GITHUB_WORKSPACE && ! -e ${0%/*/*}/_admitted ]] && compgen -G "${0%/*/*}/_diag/Worker_*.log" >/dev/null; then
  # A step is starting although the hook never admitted the job. The subshell keeps our variables away from the step.
  (
    # shellcheck source=admission.sh
    source "${BASH_SOURCE[0]%/*}/admission.sh" || exit
    await_admission || block_forever
  ) || exit 1
fi
# shellcheck source=step.sh
source "${BASH_SOURCE[0]%/*}/step.sh" "$@"
