# shellcheck shell=bash
# Checks that the image has what GitHub's runner needs. Otherwise the runner would crash after registering, and exit 0.
#
# Sourced by: entrypoint.sh, before the runner registers.
# Reads: PATH, LD_LIBRARY_PATH and the system's library folders.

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
