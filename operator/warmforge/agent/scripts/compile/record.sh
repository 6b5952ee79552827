# shellcheck shell=bash
# Checks, fetches and stores the record of a scan, which lets a later compile find its key without the preprocessor.
#
# A record has four sections: the key, the checksum of each file that was read, the files that were looked for and
# absent, and the folders that were. A new header that would shadow an old one turns up at one of those absent paths.
#
# Sourced by: key.sh, for each compile.
# Reads: `record`, and cache_url, under which records are kept at /ccache/inputs/1/NAME.

SECTION=$'\1'

# Succeeds if the absent paths are still absent, and every file that was read is unchanged.
record_holds() {
  local IFS=$SECTION sections path
  # shellcheck disable=SC2206
  sections=($record)
  IFS=$'\n'
  for path in ${sections[2]}; do
    [[ ! -f $path ]] || return
  done
  for path in ${sections[3]}; do
    [[ ! -d $path ]] || return
  done
  "$programs/xxhsum" --check --status --strict <<<"${sections[1]}"
}

# send_request METHOD NAME LENGTH sends the head of an HTTP request, and leaves the socket open as `connection`.
send_request() {
  local address=${cache_url#*//}
  exec {connection}<>"/dev/tcp/${address/://}" || return
  (printf '%s /ccache/inputs/1/%s HTTP/1.0\r\nHost: %s\r\nContent-Length: %d\r\n\r\n' "$1" "$2" "$address" "$3") >&"$connection"
}

fetch_record() {
  local connection line status=1
  send_request GET "$1" 0 || return
  if read -r -t 10 -u "$connection" line && [[ $line == HTTP/1.?\ 200* ]]; then
    while read -r -t 10 -u "$connection" line && [[ $line != $'\r' ]]; do :; done
    record=$("$programs/zstd" --decompress <&"$connection") && status=0
  fi
  exec {connection}>&-
  return "$status"
}

store_record() {
  local connection packed line
  packed=$(mktemp "$scratch_dir/record.XXXXXX") || return
  if "$programs/zstd" <<<"$record" >"$packed" && send_request PUT "$1" "$(wc -c <"$packed")"; then
    cat "$packed" >&"$connection" && read -r -t 10 -u "$connection" line
    exec {connection}>&-
  fi
  rm -f "$packed"
}
