# shellcheck shell=bash
# Hashes the tools that a build can reach and that are not part of the image, such as a compiler that a step installed.
# Bazel's own keys ignore such tools, so this hash goes into the cache's URL. Start reading at installed_key.
#
# A file that a step wrote counts by its content, so jobs that install the same packages get the same hash.
#
# Sourced by: answer.sh, for each Bazel build.
# Reads: answer.sh's `variables`, `options`, `workspace`, `scratch`, state_folder, container_start and container_image.

SYSTEM_FOLDERS=(/usr /opt /etc /bin /sbin /lib /lib64)
# The GPU driver's files are mounted from the node. hardware.sh covers the driver, through nvidia-smi.
DRIVER_NAMES=('libcuda.so*' 'libcudadebugger.so*' 'libnvidia-*' 'libnvcuvid.so*' 'libnvoptix.so*' 'lib*_nvidia.so*'
  nvidia-{smi,debugdump,persistenced,powerd,'imex*','cuda-mps-*'} nv-fabricmanager nvidia_drv.so nvoptix.bin 'gsp_*.bin'
  '*nvidia*.json' '*nvidia*.conf' '*nvcr*.conf' '00-compat-*.conf' nvidia.icd 'nvidia-application-profiles*')
# Bazel itself is ignored. Only files are: a folder with such a name may hold other tools.
BAZEL_NAMES=(bazel bazelisk bazel-real 'bazel-[0-9]*' 'bazelisk-*')
# Files that differ between two installations of the same package.
IGNORED_NAMES=('_bazel_*' execroot __pycache__ .git .cache conda-meta '*.log' '*.jsa' .uuid .global-cache docker-init)
IGNORED_PATHS=(/usr/share/{doc,info,man} '*/.local/state' '*/.cargo/registry' '*/.cargo/git' '/etc/*shadow*' '/etc/*-'
  /etc/{.pwd.lock,apt,bazel.bazelrc,hostname,hosts,ld.so.cache,machine-id,mtab,pki,resolv.conf,ssh,ssl})

# `roots` are searched to any depth, `shallow_roots` for the programs directly inside, and `skipped` not at all.
# `ignored` is a find expression.
roots=() shallow_roots=() mount_points=() skipped=() ignored=()

# is_within PATH FOLDER... succeeds if PATH is one of the folders, or lies below one.
is_within() {
  local path=$1 folder
  shift
  for folder; do
    [[ $path/ != "$folder"/* ]] || return 0
  done
  return 1
}

# A folder that holds the checkout or the home changes with every job, so hashing all of it would never give a hit.
is_too_wide() {
  [[ $1 == / || $1 == /tmp || $1 == /var/tmp ]] || is_within "$workspace" "$1" || is_within "$home" "$1"
}

add_root() {
  is_within "$1" "${roots[@]}" "${skipped[@]}" /proc /sys /dev /run && ! is_within "$1" "$workspace" "$home" && return
  [[ " ${roots[*]} " == *" $1 "* ]] || roots+=("$1")
}

# add_place PATH adds a program or a folder of programs to the search, with what is installed beside it.
# For example, /opt/gcc/bin adds all of /opt/gcc.
add_place() {
  local path
  [[ $1 == /* && -e $1 ]] && path=$(readlink -e "$1") || return 0
  ! is_within "$path" "${skipped[@]}" || return 0
  [[ -d $path ]] || { [[ -f $path ]] && add_root "$path" && path=${path%/*}; } || return 0
  if [[ $path =~ /(s?bin|shims)$ ]] && ! is_too_wide "${path%/*}"; then
    add_root "${path%/*}"
  elif is_too_wide "$path"; then
    shallow_roots+=("${path:-/}")
  else
    add_root "$path"
  fi
}

add_places() {
  local place places
  IFS=: read -r -a places <<<"$1"
  for place in "${places[@]}"; do add_place "$place"; done
}

add_places_from_options() {
  local option name value part parts
  for option in "${options[@]}"; do
    value=${option#*=} name=${value%%=*}
    case $option in
    --*_env=*CACHE* | --*_env=*TMP* | --*_env=*TEMP*) ;;
    --action_env=?* | --host_action_env=?* | --repo_env=?* | --test_env=*PATH | --test_env=*PATH=*)
      [[ $value == *=* ]] && value=${value#*=} || value=${variables[${name:-.}]}
      add_places "$value"
      [[ $name != PYTHONPATH || :$value: != *":$workspace:"* ]] || add_root "$workspace"
      ;;
    --*opt=*/* | --python_path=* | --define=*=/* | --run_under=/* | --[@/]*=/[!/]*)
      add_place "/${value#*/}"
      IFS=',:= ' read -r -a parts <<<"$value" # as in -Wl,-rpath,/a,-L/b
      for part in "${parts[@]}"; do [[ $part != */?* ]] || add_place "/${part#*/}"; done
      ;;
    esac
  done
}

# Adds the programs and libraries that a BUILD or .bzl file names by absolute path, and its -I and -L folders.
add_places_from_rules() {
  local path
  while read -r path; do
    if [[ $path == -* || $path =~ \.(a|so[.0-9]*)$ || (-f /${path#*/} && -x /${path#*/}) ]]; then
      add_place "/${path#*/}"
    fi
  done < <(grep -rohsE --include=BUILD --include='*.bazel' --include='*.bzl' --exclude-dir=.git \
    "([\"' =]|-[IL] ?|-isystem ?)/[[:alnum:]_][[:alnum:]_./+-]*" "$workspace" | sort -u)
}

prepare_search() {
  local name path option
  home=$(readlink -e "${variables[HOME]}") || home=/nonexistent
  skipped=("$tools_dir" "$docker_dir" "$runner_dir"/_{bin,shells} "${variables[WARMFORGE_DRIVER_DIR]:-/usr/local/nvidia}")
  [[ -z $container_dir ]] || skipped+=("$container_dir")
  for name in "${DRIVER_NAMES[@]}" "${IGNORED_NAMES[@]}"; do ignored+=(-name "$name" -o); done
  for name in "${BAZEL_NAMES[@]}"; do ignored+=(-name "$name" ! -type d -o); done
  ignored+=(-name pkgs -exec test -e {}/urls.txt -o -e {}/../conda-meta \; -o) # conda's downloads
  for path in "${IGNORED_PATHS[@]}" "${skipped[@]}"; do ignored+=(-path "$path" -o); done
  for option in "${options[@]}"; do
    [[ ! $option =~ ^--(output_base|output_user_root|disk_cache|repository_cache)=(.*[^/]) ]] ||
      ignored+=(-path "${BASH_REMATCH[2]}" -o)
  done
  ignored+=(-false)
  while read -r _ _ _ _ path _; do
    printf -v path '%b' "${path//\\/\\0}"
    [[ $path == / ]] || mount_points+=("$path")
  done </proc/self/mountinfo
}

# search FOLDER NEW OLD lists the files that pass the find test NEW, and applies the find action OLD to the others.
# NEW and OLD are names of arrays, such as 'in_image[@]'. Lines of $scratch/facts are hashed as they are. The other
# lists, $scratch/NUMBER.KIND, feed hash_contents, search_roots and list_changed_folders.
search() {
  local folder=$1 list=$scratch/$((++searches)) new=("${!2}") old=("${!3}") outside=() path
  for path in "$workspace" "$home" "$runner_dir"; do
    [[ $path == "$folder" ]] || outside+=(-path "$path" -o)
  done
  find "$folder" -xdev \( "${outside[@]}" "${ignored[@]}" \) -prune \( "${new[@]}" -fprintf "$list.quiet" '%h\n' -o -true \) \
    -o "${new[@]}" \( \
    -type d -fprint "$list.folders" -fprintf "$list.quiet-too" '%h\n' \
    -o -type f -fprint0 "$list.files" -fprintf "$list.times" '%p %s %C@\n' -fprintf "$list.filled" '%h\n' -printf '%p %m\n' \
    -o -type l -fprint0 "$list.links" -fprintf "$list.filled-too" '%h\n' -printf '%p -> %l\n' \
    -o -true \) -o "${old[@]}" >>"$scratch/facts"
  (($? < 126)) || return
  [[ $2 == in_image* ]] || rm -f "$list.folders"
}

# What counts as new depends on where the root lies: in /tmp or a mounted file, on a volume, or in the image.
search_root() {
  local in_image=(-newerct "@$container_start") on_volume=(-cnewer "$tools_dir/settings.sh") always=(-true)
  local nothing=(-true) size_and_time=(! -type d -printf '%p %s %T@ %l\n')
  if [[ -f $1 ]] && is_within "$1" "${mount_points[@]}" || is_within "$1" /tmp /var/tmp; then
    search "$1" 'always[@]' 'nothing[@]'
  elif is_within "$1" "${mount_points[@]}"; then
    search "$1" 'on_volume[@]' 'size_and_time[@]' # a mounted toolkit is too large to read in every job
  else
    search "$1" 'in_image[@]' 'nothing[@]'
  fi
}

# Repeats until no root is added. A search can reveal more places: a volume below the root, a new link's target, or the
# source of an editable Python package.
search_roots() {
  local index path searched=0 first
  while first=$searched searched=${#roots[@]} && ((first < searched)); do
    for ((index = first; index < searched; index++)); do
      search_root "${roots[index]}" || return
      for path in "${mount_points[@]}"; do
        # Volumes in /etc hold settings and secrets, with new times in every pod.
        [[ $path != "${roots[index]}"/* || $path == /etc/* ]] ||
          is_within "$path" "${skipped[@]}" "$workspace" "$home" "$runner_dir" || search_root "$path" || return
      done
    done
    while IFS= read -r -d '' path; do
      is_within "$path" "${roots[@]}" /var || add_place "$path"
    done < <(cat /dev/null "$scratch"/*.links | xargs -0r readlink -ez | sort -zu)
    while read -r path; do
      if [[ $path -ef $workspace ]]; then add_root "$workspace"; else add_place "$path"; fi
    done < <(cat /dev/null "$scratch"/*.files | grep -zE '\.(pth|egg-link)$|/__editable__[^/]*\.py$' |
      xargs -0r grep -hIoE "^/.+|'/[^']+'" | tr -d "'" | sort -u)
  done
}

# Lists just the programs in the shallow roots and the new ones in the home, where other files change with every job.
search_for_programs() {
  local new=(-newerct "@$container_start") folder
  for folder in "${shallow_roots[@]}"; do
    find -L "$folder" -mindepth 1 -maxdepth 1 \( "${ignored[@]}" \) -o -type f \( -perm /111 -o -name '*.so*' \) -print0
  done >"$scratch/shallow"
  [[ $home == / ]] || find "$home" -xdev -mindepth 1 \( -name '.*' -o -path "$workspace" -o -path "$runner_dir" -o \
    "${ignored[@]}" \) -prune -o -type f -perm /111 "${new[@]}" -print0 >>"$scratch/shallow"
  xargs -0r stat -Lc '%n %s %z' <"$scratch/shallow" >"$scratch/shallow.times"
  mv "$scratch/shallow" "$scratch/shallow.files"
}

# A removed file shows only in its folder's change time, so this prints each changed folder and the old names left in it.
# A folder that gained nothing but ignored files counts as unchanged.
list_changed_folders() {
  cat /dev/null "$scratch"/*.filled* | sort -u >"$scratch/filled"
  cat /dev/null "$scratch"/*.quiet* | sort -u | comm -23 - "$scratch/filled" >"$scratch/quiet"
  cat /dev/null "$scratch"/*.folders | sort -u | comm -23 - "$scratch/quiet" | tee "$scratch/changed"
  local old_names=(-maxdepth 1 \( "${ignored[@]}" \) -o ! -newerct "@$container_start" -print)
  # shellcheck disable=SC2016 # xargs appends the folders, and find wants them first
  xargs -rd '\n' "$BASH" -c 'find "${@:$1+2}" "${@:2:$1}"' - ${#old_names[@]} "${old_names[@]}" <"$scratch/changed"
}

# Hashing an installation can take many seconds, so later builds of this job reuse the hash while no file has changed.
hash_contents() {
  local memo
  memo=$state_folder/contents-$(cat /dev/null "$scratch"/*.times | sort -u | digest) || return
  if [[ ! -s $memo ]]; then
    cat /dev/null "$scratch"/*.files | sort -zu | xargs -0r -n 200 -P 4 sha256sum >>"$scratch/sums"
    (($? == 0 || $? == 123)) || return # 123: a file was unreadable, so the build cannot read it either
    sort "$scratch/sums" | digest >"$scratch/memo" && mv "$scratch/memo" "$memo" || return
  fi
  cat "$memo"
}

# Prints the hash, or the word `image` if the build can reach nothing but the pool's unchanged image.
installed_key() {
  local path name searches=0 contents
  prepare_search
  for path in "${SYSTEM_FOLDERS[@]}" "$home"/{.local,.rustup,include,lib,lib64,libexec,share}; do
    [[ ! -d $path || -L $path ]] || add_root "$path"
  done
  for name in PATH LD_LIBRARY_PATH CC CXX JAVA_HOME {CUDA,CUDNN,ROCM}_{PATH,HOME} CUDA_TOOLKIT_PATH; do add_places "${variables[$name]}"; done
  add_places_from_options
  add_places_from_rules
  search_roots || return
  search_for_programs
  list_changed_folders >>"$scratch/facts"
  head -c 65536 /dev/zero >"$scratch/room" || return # on a full disk, the lists are cut short
  if [[ -s $scratch/facts || -s $scratch/shallow.files || -n $container_image ]]; then
    contents=$(hash_contents) || return
    { echo "$container_image $contents" && sort -u "$scratch/facts"; } | digest
  else
    echo image
  fi
}
