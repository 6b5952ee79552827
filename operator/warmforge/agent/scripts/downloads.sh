# shellcheck shell=bash
# The job's side of the download caches. Path number N of the pool's cache.directories becomes a link to
# $downloads_dir/N, a folder that the agent fills before the job and saves after it.
#
# Sourced by: entrypoint.sh (configure_downloads), job-started.sh (restore_downloads), job-completed.sh (save_downloads).
# Reads: settings.sh (download_paths, downloads_dir, downloads_wait), and HOME.

download_notes=$runner_dir/.warmforge-downloads # the entrypoint's warnings, which the started hook prints

# Makes the folder inside `seed` first, so that it inherits an open ACL. See agent/downloads/permissions.py.
make_cache_folder() {
  local seed=$downloads_dir/seed/${1##*/}
  [[ -d $1 ]] || { mkdir "$seed" && mv "$seed" "$1"; } || mkdir "$1" || return
  chmod a+rwx "$1" # for the users of the containers that the job starts
  [[ -w $1 ]]
}

# may_replace_folder PATH fails if the folder holds the home or the runner, or if this user cannot move all of it.
# It also fails if the pool mounted a volume there, because emptying a volume would outlast the pod.
may_replace_folder() {
  local real needed mount_point
  [[ -d $1 && ! -L $1 && -w ${1%/*}/ ]] && real=$(cd "$1" && pwd -P) || return
  for needed in "$HOME" "$runner_dir" "$downloads_dir"; do
    [[ $needed/ != "$1"/* ]] || return
  done
  while read -r _ _ _ _ mount_point _; do
    [[ $mount_point/ != "$real"/* ]] || return
    [[ $real != "$mount_point"/* || $HOME/ == "$mount_point"/* ]] || return
  done </proc/self/mountinfo
  [[ -z $(find "$1" \( ! -readable ! -type l -o -type d ! -writable \) -print -quit) ]]
}

# link_cache_folder PATH FOLDER moves what the image had at PATH into FOLDER.
link_cache_folder() {
  local path=$1 folder=$2
  [[ ! $path -ef $folder ]] || return 0
  if [[ -e $path || -L $path ]]; then
    may_replace_folder "$path" && cp -RP --preserve=timestamps "$path/." "$folder" || return
    chmod -R a+rwX "$folder"
    rm -rf "$path" || return
  fi
  mkdir -p "${path%/*}/" && ln -s "$folder" "$path"
}

# In the pod, pip follows the link in ~/.cache and needs no variable. A container has another home, so it gets one.
point_containers_pip_at() {
  [[ -z ${PIP_CACHE_DIR+set} ]] || return 0
  PIP_CACHE_DIR=$1 # not exported
  share_with_containers PIP_CACHE_DIR
}

configure_downloads() {
  local names name path folder index=0
  read -r -a names <<<"$download_paths"
  for name in ${names[@]+"${names[@]}"}; do
    name=${name%/} folder=$downloads_dir/$((index++))
    path=$name
    [[ $name != \~* ]] || path=$HOME${name#\~}
    if ! { make_cache_folder "$folder" && link_cache_folder "$path" "$folder"; } 2>/dev/null; then
      rm -rf "$folder" 2>/dev/null
      echo "Warmforge: $name is not cached, because user $EUID could not replace it with a link." \
        "It must be absent, or a folder that this user can remove and that is no link or volume." >>"$download_notes"
    elif [[ $name == \~/.cache/bazel-repository ]]; then
      point_bazel_at "$folder" 2>/dev/null
    elif [[ $name == \~/.cache/pip ]]; then
      point_containers_pip_at "$folder"
    fi
  done
}

# ask_about_downloads restore|save
ask_about_downloads() {
  if ask_agent "$1-directories" $((downloads_wait + 15)) && [[ $agent_status == 200 ]]; then
    printf '%s' "$agent_answer"
  else
    echo "Warmforge: The agent did not answer, so it could not $1 the download caches."
  fi
}

restore_downloads() {
  [[ -n $download_paths ]] || return 0
  [[ ! -f $download_notes ]] || printf '%s\n' "$(<"$download_notes")"
  [[ $agent_status != 200 ]] || ask_about_downloads restore
}

save_downloads() {
  [[ -n $download_paths ]] || return 0
  chmod -R a+rX "$downloads_dir" 2>/dev/null # the agent is another user, and pip's files are owner-only
  ask_about_downloads save
}
