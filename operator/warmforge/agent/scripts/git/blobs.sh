# shellcheck shell=bash
# The fetch with which `git checkout` gets the files of a partial clone. Git names them on the standard input.
#
# Sourced by: front.sh.

FEW_OBJECTS=100 # not worth restoring all files for

# Splits the request into the objects that can be borrowed, and the rest. The first one is always asked for, so that
# the server still decides whether the job may fetch.
split_request() {
  tail -n +2 "$scratch/request" | git --git-dir="$borrowed" cat-file --batch-check='%(objecttype) %(objectname)' |
    sed -n 's/^blob //p' >"$scratch/objects" && [[ -s $scratch/objects ]] &&
    grep -vFxf "$scratch/objects" "$scratch/request" >"$scratch/rest"
}

# A sparse checkout needs other files than a whole one, so it has a list of its own.
sparse_patterns() {
  [[ $(git config --bool core.sparseCheckout) != true ]] || git hash-object --stdin <"$git_dir/info/sparse-checkout"
}

cached_blobs() {
  local old_packs new_packs asked=request
  [[ $1 == origin && " $* " == *' --filter=blob:none '* ]] && open_repository && make_scratch || return
  cat >"$scratch/request" || exit
  filter=blob:none kind="files $(sparse_patterns)" old_packs=$(echo "$git_dir"/objects/pack/*.pack)
  if [[ $(wc -l <"$scratch/request") -lt $FEW_OBJECTS ]] || ! borrow; then
    wanted=nothing
  elif [[ -n $borrowed ]] && split_request && with_borrowed pack_objects; then
    asked=rest
  fi
  as_typed <"$scratch/$asked" || exit
  find_new_packs
  if [[ $asked == rest ]]; then
    install_pack || { as_typed <"$scratch/objects"; exit; }
    [[ $wanted == changes ]] || new_packs+=("$scratch"/exact/*.pack)
    # Perhaps only the first object was fetched, and that is stored already.
    [[ $wanted != changes || $(wc -l <"$scratch/rest") -gt 1 ]] ||
      ! git --git-dir="$borrowed" cat-file -e "$(<"$scratch/rest")" || exit 0
  fi
  offer "${new_packs[@]}"
  exit 0
}
