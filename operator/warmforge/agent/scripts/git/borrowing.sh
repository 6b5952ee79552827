# shellcheck shell=bash
# What fetch.sh, clone.sh and blobs.sh share: asking the agent, borrowing objects, and offering new ones.
#
# Sourced by: front.sh, which keeps the job's output and errors in the descriptors 8 and 9.
# shellcheck source=../agent.sh
source "${BASH_SOURCE[0]%/*/*}/agent.sh"

scratch='' undo='' git_dir='' url='' kind='' depth='' filter='' borrowed='' wanted=''
OWN_STORAGE='^(extensions\.objectformat|core\.alternaterefs.*|clone\..*|remote\.origin\.(vcs|uploadpack)|pack\.packsizelimit|'
OWN_STORAGE+='(fetch|transfer)\.(fsckobjects|unpacklimit|writecommitgraph|bundleuri|uriprotocols))$'

git() {
  "$real_git" "$@" 8>&- 9>&-
}

as_typed() {
  "$real_git" "${typed_words[@]}" >&8 2>&9 8>&- 9>&-
}

make_scratch() {
  scratch=$(mktemp -d "$RUNNER_TEMP/warmforge-git.XXXXXXXX") || return
  trap clean_up EXIT
  mkdir -p "$scratch"/{received/pack,exact,offer}
}

clean_up() {
  local verb=release
  trap - EXIT
  $undo
  [[ -z $scratch ]] || rm -rf "$scratch"
  [[ -z $scratch || -n $outer_folder ]] || ask_agent git 135 verb
} >/dev/null 2>&1

# Fails if the job has settings of its own for how objects are checked or stored, which must then apply to all of them.
settings_are_usual() {
  [[ -z $GIT_OBJECT_DIRECTORY$GIT_ALTERNATE_OBJECT_DIRECTORIES$GIT_COMMON_DIR$GIT_DEFAULT_HASH ]] &&
    [[ -z $GIT_GRAFT_FILE$GIT_SHALLOW_FILE$GIT_NAMESPACE ]] && ! git config --get-regexp "$OWN_STORAGE"
}

# Sets git_dir and url for the repository in which the command runs.
open_repository() {
  git_dir=$(git rev-parse --absolute-git-dir) && [[ -d $git_dir/objects && ! -e $git_dir/objects/info/alternates ]] &&
    settings_are_usual && url=$(git ls-remote --get-url origin)
}

# Sets `borrowed` to a bare repository, if the agent has one for this url and kind, and `wanted` to what it would store:
# nothing, changes or everything. Fails if there is nothing to do.
borrow() {
  local verb=borrow
  ask_agent git 135 verb url kind && [[ $agent_status == 200 ]] && read -r wanted borrowed <<<"$agent_answer" &&
    [[ -n $borrowed || $wanted == everything ]]
}

# with_borrowed COMMAND... lets git see the borrowed objects, and keeps what it receives out of the repository.
with_borrowed() {
  GIT_OBJECT_DIRECTORY=$scratch/received GIT_ALTERNATE_OBJECT_DIRECTORIES=$git_dir/objects:$borrowed/objects "$@"
}

# Receives objects as a pack, however few, and starts no maintenance.
git_receiving() {
  git -c fetch.unpackLimit=1 -c gc.auto=0 -c maintenance.auto=false -c advice.graftFileDeprecated=false "$@"
}

# The output is held back, because the attempt may yet be undone.
attempt_typed() {
  git_receiving "${typed_words[@]}" >"$scratch/output" 2>"$scratch/errors"
}

print_tips() {
  git for-each-ref --format='%(objectname)' || return
  git rev-parse --quiet --verify HEAD
  [[ ! -f $git_dir/FETCH_HEAD ]] || cut -f1 "$git_dir/FETCH_HEAD"
}

# Lists the objects that the fetch has made reachable. pack-objects refuses the line of one that is missing.
list_new_objects() {
  print_tips >"$scratch/offer/tips" && { cat "$scratch/offer/tips" && sed 's/^/^/' "$scratch/old-tips"; } >"$scratch/range" &&
    git rev-list --objects-edge-aggressive --missing=print ${filter:+"--filter=$filter"} --stdin <"$scratch/range" \
      >"$scratch/edges-and-objects" && sed '/^-/d' "$scratch/edges-and-objects" >"$scratch/objects"
}

# Packs the listed objects. Their compressed bytes are only copied, which is far quicker than receiving them.
pack_objects() {
  git -c core.fsync=none pack-objects --quiet --non-empty --window=0 --delta-base-offset "$scratch/exact/pack" \
    <"$scratch/objects"
}

install_pack() {
  local index file
  for index in "$scratch"/exact/*.idx; do
    [[ -e $index ]] || continue
    [[ -z $filter ]] || : >"${index%.idx}.promisor" || return
    for file in "${index%.idx}".{pack,promisor,rev,idx}; do # git notices a pack by its index
      [[ ! -e $file ]] || link_or_copy "$file" "$git_dir/objects/pack/${file##*/}" || return
    done
  done
}

link_or_copy() {
  ln -f "$1" "$2" || cp "$1" "$2"
}

# Sets new_packs to those in the repository that are not in old_packs.
find_new_packs() {
  local pack
  new_packs=()
  for pack in "$git_dir"/objects/pack/*.pack; do
    [[ ! -e $pack || $old_packs == *"$pack"* ]] || new_packs+=("$pack")
  done
}

# offer PACK... gives the agent packs that hold only objects from `url`.
offer() {
  local verb=offer folder=${scratch##*/} pack number=0
  [[ $wanted != nothing ]] || return
  for pack; do
    [[ ! -e $pack ]] || link_or_copy "$pack" "$scratch/offer/$((number++)).pack" || return
  done
  touch "$scratch"/offer/{tips,shallow} && { [[ -z $depth ]] || cp "$git_dir/shallow" "$scratch/offer/"; }
  chmod a+rx "$scratch" && chmod -R a+rX "$scratch/offer" && ask_agent git 30 verb url kind folder
}

# fetch_and_exit ATTEMPT CHECK runs the command with ATTEMPT if there are objects to borrow, and otherwise as typed.
# What it has fetched is offered if CHECK succeeds.
fetch_and_exit() {
  local verb=failed old_packs new_packs
  if [[ -n $borrowed ]] && "$1"; then
    undo=''
    cat "$scratch/output" >&8
    sed '/duplicate graft data: /d' "$scratch/errors" >&9 # a commit is both in clone.sh's grafts and shallow
    if [[ $wanted == changes ]]; then new_packs=("$scratch"/received/pack/*.pack); else new_packs=("$scratch"/exact/*.pack); fi
    "$2" && offer "${new_packs[@]}"
    exit 0
  fi
  $undo
  undo='' old_packs=$(echo "$git_dir"/objects/pack/*.pack)
  as_typed || exit
  if [[ -n $borrowed ]]; then
    ask_agent git 30 verb url kind
  elif "$2" && find_new_packs && ((${#new_packs[@]})); then
    GIT_DIR=$git_dir print_tips >"$scratch/offer/tips" && offer "${new_packs[@]}"
  else # git has unpacked the few objects that came
    "$2" && GIT_DIR=$git_dir list_new_objects && GIT_DIR=$git_dir pack_objects && offer "$scratch"/exact/*.pack
  fi
  exit 0
}
