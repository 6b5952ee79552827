# shellcheck shell=sh
# Finds the NVIDIA driver and probes the GPUs. Plain sh, because a Docker daemon's image may have no bash.
#
# Sourced by: whichever container has the GPUs, at its start: entrypoint.sh, docker-daemon.sh or job-container.sh.
# Reads: WARMFORGE_GPU_CHECK, which is set if the GPUs are to be probed.

# GKE mounts the driver at /usr/local/nvidia, and expects the image to have that on its paths. Newer CUDA images do not.
add_driver_paths() {
  driver=${WARMFORGE_DRIVER_DIR:-/usr/local/nvidia}
  [ -d "$driver/lib64" ] || return 0
  case :$PATH: in *:$driver/bin:*) ;; *) export PATH="$PATH:$driver/bin" ;; esac
  case :${LD_LIBRARY_PATH-}: in
  *:$driver/lib64:*) ;;
  *) export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$driver/lib64" ;;
  esac
}

# probe_gpus FOLDER prints nvidia-smi's exit code on a line, and then its output. The operator judges them.
probe_gpus() {
  [ -n "${WARMFORGE_GPU_CHECK-}" ] || return 0
  limit=$(command -v timeout) && limit="$limit -s KILL ${WARMFORGE_GPU_CHECK_SECONDS:-60}"
  fields=name,driver_version,ecc.errors.uncorrected.volatile.total
  # Not through a pipe: a program that is stuck in the driver outlives SIGKILL, and would keep the pipe open.
  $limit nvidia-smi --query-gpu=$fields --format=csv,noheader >"$1/.nvidia-smi" 2>&1
  printf '%s\n%.8000s' "$?" "$(cat "$1/.nvidia-smi")"
}
