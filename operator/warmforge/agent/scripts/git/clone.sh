# shellcheck shell=bash
# The `git clone` with which `git submodule update` gets a submodule.
#
# Sourced by: front.sh.

work_tree='' remote='' follows_tags=1

parse_clone() {
  [[ $1 == --no-checkout ]] || return
  while shift && [[ $1 != -- ]]; do
    case $1 in
      --progress | --quiet) ;;
      --no-single-branch) follows_tags='' ;;
      --depth=[1-9]*) depth=${1#*=} ;;
      --depth) depth=$2 && shift ;;
      --separate-git-dir) git_dir=$2 && shift ;;
      *) return 1 ;;
    esac
  done
  [[ -n $depth ]] || follows_tags=''
  remote=$2 work_tree=$3
  [[ $# == 3 && $git_dir == /* && ! -e $git_dir && -d $work_tree && -z $(ls -A "$work_tree") ]]
}

# A clone ignores the settings of the repository in which it starts.
outside_repository() {
  GIT_DIR=/dev/null "$@"
}

remove_clone() {
  rm -rf "$git_dir" "$work_tree/.git"
}

# The clone's own settings, as from a template, may have led it elsewhere.
is_plain_clone() {
  local expected=$url
  GIT_DIR=$git_dir open_repository && [[ $url == "$expected" ]] && printf '%s\n' "$git_dir" >>"$outer_folder/cloned"
}

# A shallow clone gets the tags that point into its history. With borrowed objects, git also takes those that point at
# other borrowed commits, and the server leaves out the annotated tags of commits that it need not send.
correct_tags() {
  local missing
  git rev-list --objects --branches --remotes HEAD >"$scratch/history" &&
    git for-each-ref --format='%(refname)' refs/tags >"$scratch/tags" &&
    awk -f "$tools_dir/git/tags.awk" "$scratch"/{history,tags,remote-tags} >"$scratch/corrections" &&
    sed -n '/^delete /p' "$scratch/corrections" | git update-ref --stdin &&
    mapfile -t missing < <(sed -n 's/^fetch //p' "$scratch/corrections") || return
  ((${#missing[@]} == 0)) || { git_receiving fetch --no-tags origin "${missing[@]}" && rm -f "$git_dir/FETCH_HEAD"; }
}

# A clone has no file yet that could say where the borrowed history ends, so grafts do. The server does not learn of
# them, and may leave out too much. Packing then fails.
with_grafts() {
  GIT_GRAFT_FILE=$borrowed/shallow "$@"
}

attempt_clone() {
  local listing
  [[ -z $follows_tags ]] || { outside_repository git ls-remote --tags "$remote" >"$scratch/remote-tags" & listing=$!; }
  undo=remove_clone
  GIT_ALTERNATE_OBJECT_DIRECTORIES=$borrowed/objects with_grafts attempt_typed || return
  local -x GIT_DIR=$git_dir
  [[ ! -e $git_dir/objects/info/alternates ]] &&
    find "$git_dir/objects/pack" -type f -exec mv {} "$scratch/received/pack/" \; || return
  [[ -z $follows_tags ]] || { wait "$listing" && with_borrowed with_grafts correct_tags; } || return
  with_borrowed list_new_objects && with_borrowed pack_objects && install_pack
}

cached_clone() {
  parse_clone "$@" && outside_repository settings_are_usual &&
    url=$(outside_repository git ls-remote --get-url "$remote") && make_scratch && : >"$scratch/old-tips" &&
    kind="$depth " && borrow && fetch_and_exit attempt_clone is_plain_clone
}
