# shellcheck shell=sh
# Puts the pool's CPU and memory limits on the cgroup that holds all of a Docker pool's containers and builds.
#
# Sourced by: docker-daemon.sh, before dockerd starts; docker-runc.sh, for the cgroup's name.
# Reads: WARMFORGE_NANO_CPUS and WARMFORGE_MEMORY_BYTES, each unset if the pool has no such limit.

CGROUP=warmforge-docker # tools look for "docker" in /proc/self/cgroup, to tell that they are in a container
CPU_PERIOD=100000

# limit_containers ROOT NOTE. ROOT is where the cgroups are mounted. The file NOTE gets the limits, for docker-runc.sh.
# The cgroup may be left from an earlier pod on this node, so "no limit" is written as well.
limit_containers() {
  quota=${WARMFORGE_NANO_CPUS:+$((WARMFORGE_NANO_CPUS / (1000000000 / CPU_PERIOD)))}
  [ "${quota:-1000}" -ge 1000 ] || quota=1000 # the least that the kernel takes
  if [ -e "$1/cgroup.controllers" ]; then limit_with_v2 "$1"; else limit_with_v1 "$1"; fi &&
    echo "${quota:-0} ${WARMFORGE_MEMORY_BYTES:-0}" >"$2"
}

limit_with_v1() {
  mkdir -p "$1/cpu/$CGROUP" "$1/memory/$CGROUP" &&
    echo "${WARMFORGE_MEMORY_BYTES:--1}" >"$1/memory/$CGROUP/memory.limit_in_bytes" &&
    echo "${quota:--1}" >"$1/cpu/$CGROUP/cpu.cfs_quota_us"
}

limit_with_v2() {
  # Only the machine's root cgroup may both hold processes and delegate controllers, and only it has no cgroup.type.
  # In any other, the processes must first move to a child.
  if [ -e "$1/cgroup.type" ]; then
    mkdir -p "$1/init"
    processes=$(cat "$1/cgroup.procs")
    for process in $processes; do
      echo "$process" >"$1/init/cgroup.procs"
    done 2>/dev/null
  fi
  echo '+cpu +memory' >"$1/cgroup.subtree_control" && mkdir -p "$1/$CGROUP" &&
    echo "${WARMFORGE_MEMORY_BYTES:-max}" >"$1/$CGROUP/memory.max" &&
    echo "${quota:-max} $CPU_PERIOD" >"$1/$CGROUP/cpu.max"
}

shared_memory_bytes() {
  read -r _ node_kilobytes _ </proc/meminfo
  echo "${WARMFORGE_MEMORY_BYTES:-$((node_kilobytes * 1024 / 2))}"
}
