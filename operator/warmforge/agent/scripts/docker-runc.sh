#!/bin/sh
# The daemon finds this on PATH as `runc`. It adds what the proxy left for a container (docker/handover.py) beneath
# Docker, which therefore neither shows nor commits it. Whatever fails here, the real runc gets the same command.

tools_dir=$(readlink -f "$0") tools_dir=${tools_dir%/*}
# shellcheck source=/dev/null
. "$tools_dir/settings.sh"
# shellcheck source=docker-limits.sh
. "$tools_dir/docker-limits.sh"
real=${0%/*}/real/runc size_note=${0%/*}/size
SCRATCH=tmp/warmforge-compile # the compiler launcher's
MOUNT_POINTS="$tools_dir $downloads_dir"

# The parent cgroup enforces the pool's size, but Java, Ninja and others size themselves by their own cgroup. So that
# gets the pool's limits too, ahead of any of its own, which win. Under v1 the kernel refuses a quota above the parent's.
# The argument is the CPU period that holds if the input names none.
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

# Of two variables with one name the later counts, and of two mounts too.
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

# Sets `upper`, which holds the container's changes, and `base`: the layer just below, which Docker makes for each
# container and never commits. That is empty unless the storage is an overlay.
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

# each_file FUNCTION calls it with `file`, `owner`, `mode` and `path` set.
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

# A container that appended to the file has a copy with our lines in it.
restore_own_text() {
  size=$(wc -c <"$file.ours")
  [ -f "$upper$path" ] && [ ! -L "$upper$path" ] && head -c "$size" "$upper$path" | cmp -s - "$file.ours" || return
  tail -c "+$((size + 1))" "$upper$path" | cat "$file.own" - >"$file.new" && cat "$file.new" >"$upper$path"
}

# Docker commits a container that has stopped, and pauses one that has not.
hide_leftovers() {
  [ -L "$upper/tmp" ] || mv "$upper/$SCRATCH" "$upper.scratch"
  each_file restore_own_text
}

return_scratch() {
  [ -L "$upper/tmp" ] || [ -e "$upper/$SCRATCH" ] || mv "$upper.scratch" "$upper/$SCRATCH"
}

equip() {
  find_layers || return
  [ -L "$root/bin/sh" ] || [ -e "$root/bin/sh" ] || return # without it our tools cannot run
  add_to_config <"$config" >"$config.new" && mv "$config.new" "$config" || return
  printf '%s\n' "$upper" "$base" >"$handover/layers"
  for folder in $MOUNT_POINTS; do
    [ -z "$base" ] || mkdir -p "$base$folder"
  done
  each_file put_file
  return_scratch
}

unequip() {
  hide_leftovers
  each_file remove_file
  for folder in $MOUNT_POINTS "${tools_dir%/*}"; do
    [ -z "$base" ] || rmdir "$base$folder"
  done
  # runc made them there, if it did not see ours.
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
    [ ! -e "$handover/variables" ] || equip
    ;;
  delete | pause | resume)
    { read -r upper && read -r base; } <"$handover/layers" || exit
    case $verb in delete) unequip ;; pause) hide_leftovers ;; resume) return_scratch ;; esac
    ;;
  esac
) </dev/null >/dev/null 2>&1 # these are the container's own streams

v1_period=/sys/fs/cgroup/cpu/$CGROUP/$id/cpu.cfs_period_us
if [ "$verb" = update ] && [ -e "$size_note" ] && [ -e "$v1_period" ]; then
  fit_to_pool "$(cat "$v1_period")" | "$real" "$@"
  exit
fi
exec "$real" "$@"
