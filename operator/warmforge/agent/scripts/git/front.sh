# shellcheck shell=bash
# Stands in front of git for actions, and speeds up the fetches that actions/checkout makes. The rest is passed on.
#
# The real git makes each fetch, with the job's credentials, so the server still decides what the job may have.
# Meanwhile git borrows stored objects, and so asks only for new ones. Afterwards, the repository gets a copy of exactly
# the objects that the fetch would have brought, and depends on nothing of ours. If any of that fails, it is undone, and
# the command runs as it was typed.
#
# Run by: an action, through the wrapper that setup.sh wrote; and git itself, through that of wrap_children below.
# Usage: front.sh PATH_OF_GIT OUTER_FOLDER ARGUMENT...   (OUTER_FOLDER is empty unless git is the caller)
# Reads: settings.sh, RUNNER_TEMP, and git's own settings.

real_git=$(PATH=$1 type -P git) outer_folder=$2
shift 2
typed_words=("$@")
while [[ $1 == -c && ($2 == protocol.version=2 || $2 == fetch.negotiationAlgorithm=noop) ]]; do shift 2; done

# Runs the command so that the git commands which it starts reach this script too.
wrap_children() {
  local own programs
  own=$(git --exec-path) && make_scratch && programs=$scratch/programs && mkdir "$programs" &&
    ln -s "$own"/* "$programs" && rm -f "$programs/git" &&
    write_wrapper "$programs/git" git/front.sh "$own:${real_git%/*}" "$scratch" || return
  GIT_EXEC_PATH=$programs as_typed
  exit
}

case ${outer_folder:+inner }$* in
  'fetch '*) git_script=fetch ;;
  'submodule update '*) git_script=children ;;
  'checkout '*) compgen -G '.git/objects/pack/*.promisor' >/dev/null && git_script=children || git_script='' ;;
  'inner clone '*) git_script=clone ;;
  'inner fetch '*' --stdin'*) git_script=blobs ;;
  'inner fetch '*) git_script=fetch ;;
  *) git_script='' ;;
esac
if [[ -n $git_script && -d $RUNNER_TEMP ]]; then
  # shellcheck source=borrowing.sh
  source "${BASH_SOURCE[0]%/*}/borrowing.sh"
  shift
  # Each of these exits if it has run the command. Only that command may write to the job's log.
  if [[ $git_script == children ]]; then
    wrap_children
  else
    # shellcheck source=/dev/null
    source "$tools_dir/git/$git_script.sh" && "cached_$git_script" "$@"
  fi 8>&1 9>&2 >/dev/null 2>&1
  clean_up
fi
hand_over "${real_git:-/usr/bin/git}" "${typed_words[@]}"
