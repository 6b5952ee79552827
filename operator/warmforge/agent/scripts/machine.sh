# shellcheck shell=bash
# Tells tools the pod's size. Most would count the node's cores, and run out of memory.

# Ninja reads no variable for this. A -j on its command line comes later, and wins.
limit_ninja() {
  local real shims=$runner_dir/_bin
  real=$(command -v ninja) && mkdir -p "$shims" || return
  printf '#!%s\nexec %q -j%d "$@"\n' "$BASH" "$real" "$1" >"$shims/ninja"
  chmod a+rx "$shims/ninja" && export PATH=$shims:$PATH
}

configure_machine() {
  share_with_containers OMP_NUM_THREADS MAKEFLAGS CMAKE_BUILD_PARALLEL_LEVEL MAX_JOBS
  [[ -z $WARMFORGE_CPUS ]] || preset OMP_NUM_THREADS "$WARMFORGE_CPUS" # nproc obeys it too
  [[ -n $WARMFORGE_CPUS$WARMFORGE_MOST_COMPILERS ]] || return 0
  local jobs=${WARMFORGE_CPUS:-$(nproc)}
  ((${WARMFORGE_MOST_COMPILERS:-$jobs} >= jobs)) || jobs=$WARMFORGE_MOST_COMPILERS
  preset MAKEFLAGS "-j$jobs"
  preset CMAKE_BUILD_PARALLEL_LEVEL "$jobs"
  preset MAX_JOBS "$jobs" # PyTorch and its extensions
  limit_ninja "$jobs"
}
