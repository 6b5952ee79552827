# shellcheck shell=bash
# Names the machine, for tests and for whatever is built for `native`.

NATIVE="(arch|tune|cpu|architectures?)[\"']?[=:, ]+[\"']?native([^[:alnum:]_.]|$)|-xhost"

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

# The agent sees an action's command, but not the scripts and parameter files that it reads.
may_hide_native() {
  printf '%s\n' "${options[@]}" "${variables[@]}" >"$scratch/settings"
  grep -rqsIiE --exclude-dir={.git,.github,node_modules,site-packages} \
    --exclude={'*bazelrc','*.md','*.rst','*.html','*.[ch]','*.cc','*.[ch]pp','*.cu','*.cuh'} \
    -e "$NATIVE" "$scratch/settings" "$workspace"
}
