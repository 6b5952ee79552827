#!/bin/sh
# A wrapper around runc that gives each container the cache's variables, mounts and files. It works beneath Docker, so
# `docker inspect` does not show these additions, and `docker commit` does not keep them.
#
# Run by: the Docker daemon, as `runc`, for every runc command. Whatever fails here, the real runc gets the same command.
# Reads: runc's arguments, settings.sh, and the files that the proxy left for the container (agent/docker/handover.py).

tools_dir=$(readlink -f "$0") tools_dir=${tools_dir%/*}
# shellcheck source=/dev/null
. "$tools_dir/settings.sh"
# shellcheck source=docker-limits.sh
. "$tools_dir/docker-limits.sh"
real=${0%/*}/real/runc size_note=${0%/*}/size
SCRATCH=tmp/warmforge-compile # the compiler launcher's scratch folder
MOUNT_POINTS="$tools_dir $downloads_dir"

# fit_to_pool PERIOD filters runc's JSON, and adds the pool's limits to it. PERIOD applies if the JSON has no CPU period.
# The parent cgroup already enforces those limits, but Java, Ninja and others size themselves by their own cgroup.
# The container's own limits come later in the JSON, and so win. A CPU quota above the pool's is lowered, because
# cgroup v1 refuses a quota above the parent's.
fit_to_pool() {
  read -r most_quota most_memory <"$size_note"
  awk -v most="$most_quota" -v memory="$most_memory" -v current="$1" '
    function number_after(key) {
      return match($0, "\"" key "\":[1-9][0-9]*") ? substr($0, RSTART + length(key) + 3, RLENGTH - length(key) - 3) + 0 : 0
    }
    {
      period = number_after("period"); quota = number_after("quota")
      allowed = sprintf("%d", most * (period ? period : current) / 100000)
      if (most > 0 && quota > allowed + 0) sub(/"quota":[0-9]+/, "\"quota\":" allowed)
      limits = most > 0 && !period ? "\"cpu\":{\"quota\":" most ",\"period\":100000}," : ""
      if (memory > 0) limits = limits "\"memory\":{\"limit\":" memory "},"
      sub(/"resources":[{]"/, "\"resources\":{" limits "\"")
      print
    }'
}

# Filters config.json. The later of two entries wins, so our variables go last (PATH must), and our mounts go first.
add_to_config() {
  awk -v folder="$handover" '
    function insert(file, pattern,    piece) {
      if (!match($0, pattern) || (getline piece <(folder "/" file)) < 0) exit 1
      $0 = substr($0, 1, RSTART + RLENGTH - 1) piece substr($0, RSTART + RLENGTH)
    }
    {
      insert("variables", "\"env\":\\[\"([^\"\\\\]|\\\\.|\",\")*\"")
      insert("mounts", "\"mounts\":\\[")
      print
    }'
}

# Sets `upper`, the layer with the container's changes, and `base`, the init layer just below it, which Docker makes for
# each container and never commits. `base` is empty unless the storage driver is an overlay.
find_layers() {
  root=$(sed -n 's/.*"root":{"path":"\([^"]*\)".*/\1/p' "$config")
  [ -n "$root" ] || return
  root=$(cd "$bundle" && cd "$root" && pwd -P) || return
  options=$(grep -F " $root " /proc/self/mountinfo | grep -F ' - overlay ' | tail -n 1)
  upper=$root base=''
  [ -n "$options" ] || return 0
  upper=${options#*upperdir=} upper=${upper%%,*} first=${options#*lowerdir=} first=${first%%[:,]*}
  # With many layers, the paths are relative to the storage's folder.
  case $upper in /*) ;; *) upper=${root%/*/*}/$upper ;; esac
  case $first in /*) ;; *) first=${upper%/*/*}/$first ;; esac
  [ ! -f "$first/.dockerenv" ] || base=$first
}

# each_file FUNCTION calls FUNCTION for each file from the proxy, with `file`, `owner`, `mode` and `path` set.
each_file() {
  for place in "$handover"/file-*.place; do
    file=${place%.place}
    [ -n "$base" ] && read -r owner mode path <"$place" && "$1"
  done
}

put_file() {
  cp "$file.ours" "$base$path" && chown "$owner" "$base$path" && chmod "$mode" "$base$path" || remove_file
}

remove_file() {
  rm -f "$base$path"
}

# If the container appended to our file, `upper` has a copy with our lines. This puts the image's text in their place.
restore_own_text() {
  size=$(wc -c <"$file.ours")
  [ -f "$upper$path" ] && [ ! -L "$upper$path" ] && head -c "$size" "$upper$path" | cmp -s - "$file.ours" || return
  tail -c "+$((size + 1))" "$upper$path" | cat "$file.own" - >"$file.new" && cat "$file.new" >"$upper$path"
}

# Moves our traces out of the container before a commit could see them. Docker commits a container only while it is
# stopped or paused, so runc's `delete` and `pause` come first.
hide_leftovers() {
  [ -L "$upper/tmp" ] || mv "$upper/$SCRATCH" "$upper.scratch"
  each_file restore_own_text
}

return_scratch() {
  [ -L "$upper/tmp" ] || [ -e "$upper/$SCRATCH" ] || mv "$upper.scratch" "$upper/$SCRATCH"
}

add_cache() {
  find_layers || return
  [ -L "$root/bin/sh" ] || [ -e "$root/bin/sh" ] || return # our scripts need a shell
  add_to_config <"$config" >"$config.new" && mv "$config.new" "$config" || return
  printf '%s\n' "$upper" "$base" >"$handover/layers"
  for folder in $MOUNT_POINTS; do
    [ -z "$base" ] || mkdir -p "$base$folder"
  done
  each_file put_file
  return_scratch
}

remove_cache() {
  hide_leftovers
  each_file remove_file
  for folder in $MOUNT_POINTS "${tools_dir%/*}"; do
    [ -z "$base" ] || rmdir "$base$folder"
  done
  # If runc did not see our mount points in `base`, it made its own in `upper`.
  rmdir "$upper$tools_dir" && rmdir "$upper$downloads_dir" "$upper${tools_dir%/*}"
}

verb='' bundle='' id=''
for word; do
  case $word in create | delete | pause | resume | update) verb=${verb:-$word} ;; esac
  [ "$id" != --bundle ] || bundle=$word
  id=$word
done
handover=$docker_dir/containers/$id config=$bundle/config.json

(
  umask 022
  case $verb in
  create)
    [ -e "$size_note" ] && fit_to_pool 100000 <"$config" >"$config.new" && mv "$config.new" "$config"
    [ ! -e "$handover/variables" ] || add_cache
    ;;
  delete | pause | resume)
    { read -r upper && read -r base; } <"$handover/layers" || exit
    case $verb in delete) remove_cache ;; pause) hide_leftovers ;; resume) return_scratch ;; esac
    ;;
  esac
) </dev/null >/dev/null 2>&1 # runc's standard streams belong to the container

v1_period=/sys/fs/cgroup/cpu/$CGROUP/$id/cpu.cfs_period_us
if [ "$verb" = update ] && [ -e "$size_note" ] && [ -e "$v1_period" ]; then
  fit_to_pool "$(cat "$v1_period")" | "$real" "$@"
  exit
fi
exec "$real" "$@"
