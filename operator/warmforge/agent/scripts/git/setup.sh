# shellcheck shell=bash
# Turns `cache.git` on for a job, and reports on it afterwards. front.sh explains the whole.
#
# Sourced by: entrypoint.sh and container-caches.sh (wrap_git), and job-completed.sh (finish_git).
# Reads: settings.sh (caches_git), and PATH.

# wrap_git FOLDER writes our git there. Only actions get that folder on their PATH, so `run:` steps keep the real git.
wrap_git() {
  ((!caches_git)) || write_wrapper "$1/git" git/front.sh "$PATH" ''
}

# Waits until the agent has stored what the job fetched.
finish_git() {
  local verb=finish
  ((caches_git)) && ask_agent git 135 verb && printf '%s' "$agent_answer"
}
