# shellcheck shell=bash
# Hashes the machine's CPU, GPUs and drivers. The agent adds that hash to the keys of tests, and of actions that build
# for `native`, whose results hold only on such a machine.
#
# Sourced by: answer.sh, for each Bazel build.
# Reads: /proc/cpuinfo, /sys and nvidia-smi; answer.sh's `variables`, `options`, `workspace` and `scratch`.

NATIVE="(arch|tune|cpu|architectures?)[\"']?[=:, ]+[\"']?native([^[:alnum:]_.]|$)|-xhost"

# describe_gpus OPTION... prints nvidia-smi's output without the GPUs' UUIDs. It fails if nvidia-smi hangs.
describe_gpus() {
  local program
  program=$(PATH=${variables[PATH]}:$PATH type -P nvidia-smi) || return 0
  LD_LIBRARY_PATH=${variables[LD_LIBRARY_PATH]} timeout -s KILL 60 "$program" "$@" >"$scratch/gpus" 2>&1
  (($? != 137)) && sed 's/(UUID: [^)]*)//' "$scratch/gpus"
}

machine_key() {
  local nvidia slices devices=(/dev/nvidia[0-9]* /dev/kfd* /dev/dri/renderD* /dev/accel*)
  nvidia=$(describe_gpus --query-gpu=name,driver_version --format=csv,noheader) && slices=$(describe_gpus -L) || return
  {
    echo "$nvidia $slices ${#devices[@]}"
    grep -E '^(vendor_id|cpu family|model|flags|cache size|Features|CPU (implementer|part|variant))' /proc/cpuinfo | sort -u
    cat /dev/null /sys/module/{nvidia,amdgpu}/version
    grep -hE '^(gfx_target_version|device_id)' /dev/null /sys/class/kfd/kfd/topology/nodes/*/properties
  } | digest
}

# Succeeds if an option, a variable or a file of the workspace says something like -march=native. The agent sees each
# action's command line, but would miss the flag inside a script or a parameter file.
may_hide_native() {
  printf '%s\n' "${options[@]}" "${variables[@]}" >"$scratch/settings"
  grep -rqsIiE --exclude-dir={.git,.github,node_modules,site-packages} \
    --exclude={'*bazelrc','*.md','*.rst','*.html','*.[ch]','*.cc','*.[ch]pp','*.cu','*.cuh'} \
    -e "$NATIVE" "$scratch/settings" "$workspace"
}
