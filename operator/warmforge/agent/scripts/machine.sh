# shellcheck shell=bash
# Keeps build tools within the pod's size. Most would start a job for each of the node's cores, and run out of memory.
# Setting MAKEFLAGS, MAX_JOBS or OMP_NUM_THREADS is no answer: each would also raise some tool's lower default.
#
# Sourced by: entrypoint.sh, before the runner starts.
# Reads: WARMFORGE_CPUS, and WARMFORGE_MOST_COMPILERS, the number of compilers that fit the pod's memory.

# limit_ninja JOBS puts ninja.sh in front of the image's ninja, which has no variable for its number of jobs.
# An image without ninja gets no wrapper, because builds would then believe that ninja is installed.
limit_ninja() {
  local real folder=$runner_dir/_bin
  real=$(type -P ninja) && write_wrapper "$folder/ninja" ninja.sh "$real" "$1" && export PATH=$folder:$PATH
}

configure_machine() {
  share_with_containers WARMFORGE_CPUS # for bin/nproc
  [[ -n $WARMFORGE_CPUS$WARMFORGE_MOST_COMPILERS ]] || return 0
  local jobs=${WARMFORGE_CPUS:-$WARMFORGE_MOST_COMPILERS}
  ((${WARMFORGE_MOST_COMPILERS:-$jobs} >= jobs)) || jobs=$WARMFORGE_MOST_COMPILERS
  limit_ninja "$jobs"
}
