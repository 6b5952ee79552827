# shellcheck shell=bash
# Prints the variables that the kernel caches add to a step of a container pool, as step.sh adds them in other pools.
#
# Run by: the exec server, with the step's user and environment.
# Usage: kernel-step.sh FOLDER
# shellcheck source=kernels.sh
source "${BASH_SOURCE[0]%/*}/kernels.sh"
kernel_variables "$1"
