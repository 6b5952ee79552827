# shellcheck shell=bash
# A checkout's first `git fetch`, into an empty repository; and the fetch of a submodule's commit, right after its clone.
#
# Sourced by: front.sh.

METADATA=(refs packed-refs reftable logs shallow FETCH_HEAD config)
UNPACK_LIMIT=100 # git keeps a fetch of fewer objects as loose files

# Fails for any fetch but those two. Both must name what they want, and neither follows tags by itself.
parse_fetch() {
  local follows_tags=1
  while [[ $1 != origin ]]; do
    case $1 in
      --no-tags) follows_tags='' ;;
      --prune | --no-recurse-submodules | --progress | --quiet) ;;
      --depth=[1-9]*) depth=${1#*=} ;;
      --depth) depth=$2 && shift ;;
      --filter=blob:none | --filter=tree:0) filter=${1#*=} ;;
      *) return 1 ;;
    esac
    shift
  done
  shift
  if [[ -n $outer_folder ]]; then
    [[ -n $depth && -z $filter && $* =~ ^[0-9a-f]{40}$ ]]
  else
    # Without a depth or a ref's name, git would not ask the server about a commit that it can see.
    [[ $# != 0 && " $*" != *' -'* && (-n $depth || " $*" == *' +refs/'*) ]] &&
      [[ -z $follows_tags || " $* " == *' +refs/tags/*:refs/tags/* '* ]]
  fi
}

# Succeeds if all objects in the repository are from `url`, so that no others can reach the cache.
is_new_repository() {
  local cloned
  if [[ -z $outer_folder ]]; then
    [[ ! -e $git_dir/shallow && -z $(find "$git_dir/objects" ! -type d | head -n 1) ]]
    return
  fi
  while IFS= read -r cloned; do
    [[ ! $cloned -ef $git_dir ]] || return 0
  done <"$outer_folder/cloned"
  return 1
}

keep_metadata() {
  local name
  mkdir "$scratch/metadata" || return
  for name in "${METADATA[@]}"; do
    [[ ! -e $git_dir/$name ]] || cp -Rp "$git_dir/$name" "$scratch/metadata/" || return
  done
  undo=restore_metadata
}

restore_metadata() {
  local name
  for name in "${METADATA[@]}"; do
    rm -rf "${git_dir:?}/$name"
    [[ ! -e $scratch/metadata/$name ]] || mv "$scratch/metadata/$name" "$git_dir/"
  done
}

# The server must know where the borrowed history ends, or it would take older commits for granted.
add_borrowed_shallows() {
  [[ -s $borrowed/shallow ]] || return 0
  if [[ -s $scratch/old-tips ]]; then
    git cat-file --batch-check <"$borrowed/shallow" | sed -n 's/ missing$//p'
  else
    cat "$borrowed/shallow"
  fi >>"$git_dir/shallow"
}

drop_borrowed_shallows() {
  [[ -e $git_dir/shallow ]] || return 0
  git rev-list --stdin <"$scratch/offer/tips" >"$scratch/commits" || return
  grep -Fxf "$scratch/commits" "$git_dir/shallow" | LC_ALL=C sort -u >"$scratch/shallow"
  ((PIPESTATUS[0] < 2 && PIPESTATUS[1] == 0)) || return
  if [[ -s $scratch/shallow ]]; then cat "$scratch/shallow" >"$git_dir/shallow"; else rm "$git_dir/shallow"; fi
}

store_fetched_objects() {
  local pack
  [[ -z $filter && $(wc -l <"$scratch/objects") -lt $UNPACK_LIMIT ]] || { install_pack; return; }
  for pack in "$scratch"/exact/*.pack; do
    [[ ! -e $pack ]] || git unpack-objects -q <"$pack" || return
  done
}

attempt_fetch() {
  keep_metadata && add_borrowed_shallows && with_borrowed attempt_typed && with_borrowed list_new_objects &&
    with_borrowed pack_objects && with_borrowed drop_borrowed_shallows && store_fetched_objects
}

# Without a depth, git does not ask the server for a commit that it can see, and the server may no longer have it.
names_borrowed_commit() {
  local word
  [[ -z $depth && -n $borrowed ]] || return
  for word; do
    [[ $word =~ ^\+?([0-9a-fA-F]{40})(:|$) ]] && git --git-dir="$borrowed" cat-file -e "${BASH_REMATCH[1]}" && return
  done
}

cached_fetch() {
  parse_fetch "$@" && open_repository && is_new_repository && make_scratch && print_tips >"$scratch/old-tips" &&
    kind="$depth $filter" && borrow && ! names_borrowed_commit "$@" && fetch_and_exit attempt_fetch true
}
