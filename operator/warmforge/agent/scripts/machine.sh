# shellcheck shell=bash
# Keeps tools within the pod's size. Most would count the node's cores, and run out of memory.
# No variable is set for this: each of MAKEFLAGS, MAX_JOBS, OMP_NUM_THREADS and the like replaces some tool's lower default.

# Ninja reads no variable for this. Without a ninja in the image there is no wrapper, or builds would believe in one.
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
