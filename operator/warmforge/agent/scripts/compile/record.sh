# shellcheck shell=bash
# The record of a scan. Its sections are the key, the checksum of each file that was read, and the files and then the
# folders that were looked for and absent. A new header that would shadow an old one shows among those.

SECTION=$'\1'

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

# send_request METHOD NAME LENGTH opens `connection`.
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
