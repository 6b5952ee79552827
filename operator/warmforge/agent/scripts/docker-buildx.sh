# shellcheck shell=bash
# Stands in for Buildx when the pool has docker.keepBuildCache, and has each build import and export its layers at the
# Docker proxy (agent/docker/pulls/build_registry.py). Any other command, and a build in doubt, runs as it was typed.
#
# Run by: the docker command, as its plugin, with `buildx` as the first argument.
# Reads: settings.sh (docker_dir), and the proxy's files pull-port and build-faults.
set +eu
# shellcheck source=/dev/null
source "${BASH_SOURCE[0]%/*}/settings.sh"
real=$docker_dir/bin/cli-plugins/docker-buildx

# Sets `loose`, which tells the job's builds apart, and `exact`, which also tells their variants apart.
describe_build() {
  local word option=''
  loose=$PWD exact=''
  for word; do
    [[ $word != --*=* ]] || option=${word%%=*} word=${word#*=}
    # A build that reads its input cannot be repeated, and one with a cache or builder of its own is left alone.
    case $word in - | /dev/* | -f- | --cache-from | --cache-to | --builder | --help | -h) return 1 ;; esac
    case $option in
    --cache-from | --cache-to | --builder) return 1 ;;
    -f | --file | --target | --platform) loose+=" $option=$word" ;;
    --build-arg) exact+=" $word" ;;
    -t | --tag | --label | --iidfile | --metadata-file | -o | --output) ;;
    *) [[ ! -d $word ]] || loose+=" $word" ;;
    esac
    option=''
    [[ $word != -* ]] || option=$word
  done
}

# Only the pod's own daemon reaches the proxy's port, and only with containerd's image store can it export a cache.
can_keep_layers() {
  [[ $DOCKER_HOST == "unix://$docker_dir/docker.sock" && -z $DOCKER_CONTEXT ]] &&
    read -r port <"$docker_dir/pull-port" && [[ -n $port ]] &&
    [[ $("$docker_dir/bin/docker" info --format '{{.DriverStatus}}') == *snapshotter* ]] &&
    [[ $("$real" buildx inspect) =~ Driver:\ +docker$'\n' ]]
}

key_of() {
  local sum
  sum=$(sha256sum <<<"$1") && echo "${sum::32}"
}

faults() {
  wc -c "$docker_dir/build-faults" 2>/dev/null
}

[[ $1 == buildx && $2 == build ]] && describe_build "${@:3}" && can_keep_layers </dev/null 2>/dev/null &&
  tag=$(key_of "$loose$exact")-$(key_of "$loose*") || exec "$real" "$@"

cache=type=registry,ref=127.0.0.1:$port/builds:$tag,registry.insecure=true
before=$(faults)
"$real" buildx build --cache-from "$cache" \
  --cache-to "$cache,mode=max,image-manifest=true,oci-mediatypes=true,ignore-error=true" "${@:3}"
status=$?
[[ $status != 0 && $(faults) != "$before" ]] || exit $status
echo "Warmforge: A kept layer was lost during this build, so it runs again without them." >&2
exec "$real" "$@"
