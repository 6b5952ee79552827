# shellcheck shell=bash
# Checks that the image has what GitHub's runner needs. Otherwise the runner would crash after registering, and exit 0.
#
# Sourced by: entrypoint.sh, before the runner registers; job-started.sh and container-caches.sh, for the notices.
# Reads: PATH, LD_LIBRARY_PATH, SSL_CERT_DIR, and the system's folders of libraries and certificates.

list_libraries() {
  local folder folders
  PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null
  IFS=: read -r -a folders <<<"${LD_LIBRARY_PATH-}"
  for folder in ${folders[@]+"${folders[@]}"} /lib /lib64 /usr/lib /usr/lib64 /lib/*-linux-gnu /usr/lib/*-linux-gnu; do
    printf '%s\n' "$folder"/lib{ssl,icuuc}.so*[0-9]*
  done
}

has_library() {
  [[ $(list_libraries) == *"/$1.so."[0-9]* ]]
}

uses_musl() {
  [[ $(</proc/self/maps) == *ld-musl-* ]]
}

# Prints a line for each thing that is missing, with its fix.
image_problems() {
  if uses_musl; then
    echo "The image uses musl (Alpine), and GitHub's runner needs glibc. Use a Debian, Ubuntu or RHEL image."
    return
  fi
  type -P bash >/dev/null ||
    echo "bash is not on PATH, so no hook could start. Check PATH in the pool's env and in the runner image's .env."
  command -v tar >/dev/null ||
    echo "The image has no tar, which GitHub's runner needs to unpack actions. Install the package tar in it."
  has_library libssl ||
    echo "The image has no OpenSSL, which GitHub's runner needs. Install the package openssl in it."
}

# Runs the runner and each of its Nodes once, and prints the cause and the fix for the first that does not start.
runner_problem() {
  local program said status
  for program in "$runner_dir"/bin/Runner.Listener "$runner_dir"/externals/node*/bin/node; do
    [[ -e $program && $program != *_alpine/bin/node ]] || continue
    said=$(ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT='' "$program" --version 2>&1 </dev/null) && continue
    status=$? said=${said//$'\n'/ }
    echo "${program#"$runner_dir"/} of GitHub's runner does not start in this image. $(fix_for "$said")" \
      "It exited with $status: ${said:0:250}"
    break
  done
  command -p rm -f "$runner_dir"/_diag/Runner_*.log
}

fix_for() {
  case $1 in
    *GLIBC_* | *GLIBCXX_* | *CXXABI_*)
      echo "The image's glibc or libstdc++ is too old. Use one from Debian 10, Ubuntu 20.04, RHEL 8 or later." ;;
    *libstdc++.so*) echo "Install the package libstdc++6 (libstdc++ on RHEL) in it." ;;
    *libgcc_s.so*) echo "Install the package libgcc-s1 (libgcc on RHEL) in it." ;;
    *'cannot open shared object'*) echo "Install the package that has the missing library." ;;
    *ICU*) echo "Install the package libicu in it, or remove DOTNET_SYSTEM_GLOBALIZATION_INVARIANT from its variables." ;;
    *) echo "Check that the image has glibc, and that it and the chart's runnerImage are for the node's architecture." ;;
  esac
}

has_roots() {
  [[ -s /etc/ssl/certs/ca-certificates.crt || -s /etc/pki/tls/certs/ca-bundle.crt || -s /etc/ssl/ca-bundle.pem ]]
}

# The runner brings no CA roots, so it borrows those of its own image. step.sh hides this from `run:` steps.
# Actions inherit the variable. So it names a folder: unlike SSL_CERT_FILE, that hides no root that a step installs.
lend_roots() {
  has_roots || [[ ! -s $runner_dir/_roots/roots.crt ]] ||
    preset SSL_CERT_DIR "$runner_dir/_roots:/etc/ssl/certs:/etc/pki/tls/certs"
}

# git_notice IMAGE
git_notice() {
  [[ -x $(type -P git) ]] ||
    echo "Warmforge: $1 has no git. Until a step installs it, actions/checkout in that image downloads an archive," \
      "with no .git folder and no submodules."
}

# Prints a line for the job's log about each thing that the runner can do without, and a job may miss.
image_notices() {
  git_notice "The pool's image"
  has_roots || [[ -n $SSL_CERT_FILE$SSL_CERT_DIR ]] ||
    echo "Warmforge: The pool's image has no CA roots, so HTTPS may fail in its steps." \
      "Install the package ca-certificates in the image."
}
