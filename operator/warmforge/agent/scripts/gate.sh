# shellcheck shell=bash
# Stands before step.sh, and takes its arguments. It starts the job-started hook, and no step before the job is admitted.

if [[ $# == 4 && $4 == "${BASH_SOURCE[0]%/*}/job-started.sh" ]]; then
  # With -p, no BASH_ENV, SHELLOPTS or exported function of the image can end the hook early.
  set -- "$1" "$BASH" -p "$4"
elif [[ -n $GITHUB_WORKSPACE && ! -e ${0%/*/*}/_admitted ]] && compgen -G "${0%/*/*}/_diag/Worker_*.log" >/dev/null; then
  # In a subshell, which keeps its variables from the step.
  (
    # shellcheck source=admission.sh
    source "${BASH_SOURCE[0]%/*}/admission.sh" || exit
    await_admission || block_for_good
  ) || exit 1
fi
# shellcheck source=step.sh
source "${BASH_SOURCE[0]%/*}/step.sh" "$@"
