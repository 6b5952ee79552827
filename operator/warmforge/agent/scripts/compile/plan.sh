# shellcheck shell=bash
# Reads a compile's plan: the commands that the compiler driver would run, as `-###` or nvcc's --dryrun prints them.
#
# The command line alone says too little. The plan shows what `native` means on this machine, what a wrapper script, a
# response file or NVCC_APPEND_FLAGS adds, and which programs do the work.
#
# Sourced by: key.sh, for each compile. Its functions take the compile's command line, and fail if it must not be cached.

# These make a compiler read or write files that we would not know of.
UNSAFE_OPTIONS='-f(dump-|opt-info[^ ]*=|plugin|pass-plugin|module|prebuilt-module|deps-|profile-(use|note)|auto-profile'
UNSAFE_OPTIONS+='|branch-probabilities|diagnostics-(add-output|set-output|format=[a-z]*-file)|time-trace|device-time-trace'
UNSAFE_OPTIONS+='|save-optimization-record|syntax-only|compare-debug|analyzer)|--?save-temps|-aux-info|-opt-record-file|-stats-file'
UNSAFE_OPTIONS+="|-emit-pch|-fthin-link-bitcode|-ivfsoverlay|-wrapper|(-load|-MJ|--MD)[\"' ]"
# Options that write a second output file. ccache keeps that file only if it sees the option on the command line.
# Each pair has the option as a plan shows it, and then as it must have been typed.
EXTRA_OUTPUTS=(
  '-ftest-coverage|-fprofile-arcs|-coverage-notes-file' '-?-coverage|-ftest-coverage|-fprofile-arcs'
  '-fprofile-generate' '-fprofile-generate'
  '-gsplit-dwarf|-split-dwarf-file' '-gsplit-dwarf'
  '-fstack-usage|-stack-usage-file' '-fstack-usage'
  '-fcallgraph-info' '-fcallgraph-info'
  '-serialize-diagnostic-file' '--serialize-diagnostics'
  '-MM?D|-dependency-file|Filter Dependencies' '-MM?D|-Wp,-MM?D|--generate-(nonsystem-)?dependencies-with-compile'
)
# Compilers read these variables directly, so no plan shows them. ccache itself hashes the locale variables.
COMPILER_VARIABLES=(
  CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH OBJC_INCLUDE_PATH OBJCPLUS_INCLUDE_PATH
  LANGUAGE GCC_COLORS GCC_URLS TERM_URLS GCC_EXTRA_DIAGNOSTIC_OUTPUT
)

# read_command COMPILER ARGUMENT... sets output_file, and fails unless the command makes one object file.
read_command() {
  # A build system's trial compiles run in folders with random names, so they would never hit.
  case $PWD/ in */CMakeFiles/CMakeScratch/* | */CMakeFiles/CMakeTmp/* | */meson-private/*) return 1 ;; esac
  [[ -z $DEPENDENCIES_OUTPUT$SUNPRO_DEPENDENCIES ]] || return
  # CodeQL and Bear observe compiles through LD_PRELOAD, and would miss a cached one. A preloaded allocator is harmless.
  [[ -z $LD_PRELOAD || $LD_PRELOAD =~ ^[^\ :]*malloc[^\ :/]*$ ]] || return
  local argument previous='' compiles=0
  for argument in "${@:2}"; do
    case $previous in
    -o) output_file=$argument ;;
    -Xptxas | --ptxas-options | -Xfatbin | -Xcudafe) argument='' ;; # this word is an option for another program
    esac
    previous=$argument
    case $argument in
    -c | --compile | -dc | --device-c) compiles=1 ;;
    -E | -S | -M | -MM | -P | -v | -\#\#\# | -dryrun | --dryrun | --version | --help* | -print-* | - | /dev/[!n]* | conftest.*) return 1 ;;
    --output* | -o=* | -odir* | -keep* | --keep* | -time | --time* | -dumpbase* | -dumpdir | -Xassembler) return 1 ;;
    -Wa,*-a*=* | -Wa,*--MD*) return 1 ;;
    esac
  done
  ((compiles))
}

# read_plan COMPILER ARGUMENT... sets plan, family and plan_programs (every program that takes part). For nvcc it also
# sets `passes`, the preprocessor's commands for the host and each architecture, and nvcc_path, the PATH that they need.
read_plan() {
  local -x TMPDIR=$scratch_dir
  local name program driver='' start
  plan='' plan_programs=() passes=()
  add_program "$1" && read -r -n 2 start <"${plan_programs[0]}" || return
  [[ $start != '#!' ]] || ends_by_running_compiler "${plan_programs[0]}" || return
  case ${1##*/} in
  nvcc | nvcc[-.]*) read_nvcc_plan "$@" ;;
  *) read_host_plan "$@" ;;
  esac || return
  [[ $start == '#!' || ${plan_programs[0]} -ef $driver ]] || is_known_wrapper "${plan_programs[0]}" || return
  while [[ $plan =~ ${scratch_dir}[^\ \"\']*|tmpxft_[0-9a-f]+_[0-9a-f]+ ]]; do
    plan=${plan/"${BASH_REMATCH[0]}"/TEMPORARY}
  done
  is_safe_plan "${@:2}" || return
  if [[ -n $checkout ]]; then
    for name in -compilation-dir= '-compilation-dir" "' '--orig_src_path_name "'; do
      plan=${plan//"$name$checkout"/$name}
    done
  fi
  plan+="in ${PWD#"$checkout"} with ${plan_programs[*]}"$'\n'
  for name in "${COMPILER_VARIABLES[@]}"; do
    plan+=${!name+$name=${!name}$'\n'}
  done
}

# ends_by_running_compiler SCRIPT [DEPTH] succeeds if a wrapper script ends in `exec`, or is a single command.
# A wrapper may do more after compiling, as scan-build's does, and a hit would skip that work. Work before the `exec`
# still happens on a hit, because asking for the plan runs the wrapper.
ends_by_running_compiler() {
  local line last='' next count=0 simple='[^;&|>]*$'
  # shellcheck disable=SC2162 # to join continued lines
  while read line || [[ -n $line ]]; do
    case $line in
    '' | '#'* | 'fi' | 'esac' | ';;') ;;
    *) last=$line count=$((count + 1)) ;;
    esac
  done <"$1"
  [[ $last =~ (^|[\;\&\)]\ *)exec\ +($simple) ]] || { ((count == 1)) && [[ $last =~ (^)($simple) ]]; } || return
  # The wrapper may run another wrapper script, which must pass the same test.
  next=${BASH_REMATCH[2]%% *} next=${next//[\"\'\{\}]/}
  [[ ! $next =~ ^\$([A-Za-z_][A-Za-z0-9_]*)(.*) ]] || next=${!BASH_REMATCH[1]}${BASH_REMATCH[2]}
  [[ -n $next ]] && program=$(type -P -- "$next") && [[ $program != "$1" ]] && read -r -n 2 line <"$program" || return 0
  [[ $line != '#!' ]] || { ((${2:-0} < 8)) && ends_by_running_compiler "$program" $((${2:-0} + 1)); }
}

is_known_wrapper() {
  local path
  path=$(readlink -f "$1") || return
  case ${path##*/} in ccache | sccache | distcc | icecc | opal_wrapper | hipcc) ;; *) return 1 ;; esac
}

# is_safe_plan ARGUMENT... fails if the compile would read or write a file that ccache does not know of.
is_safe_plan() {
  local index option=$'[ "\']' given=" $* "
  [[ ! $plan =~ $option($UNSAFE_OPTIONS) ]] || return
  for ((index = 0; index < ${#EXTRA_OUTPUTS[@]}; index += 2)); do
    [[ $plan =~ $option(${EXTRA_OUTPUTS[index]}) ]] || continue
    [[ $given =~ \ (${EXTRA_OUTPUTS[index + 1]}) ]] || return
    # nvcc hands these to its host compiler, whose files are named after temporary ones.
    [[ $family != nvcc || ${EXTRA_OUTPUTS[index]} == -MM* ]] || return
  done
  [[ $family != nvcc || ! $given =~ (-Xcompiler|--compiler-options)[=\ ]([^\ ]*,)?-M ]]
}

# add_program NAME finds the program on PATH, sets `program` to its path, and appends that to plan_programs.
add_program() {
  program=$1
  [[ $1 == */* ]] || { hash -- "$1" && program=${BASH_CMDS[$1]}; } || return
  plan_programs+=("$program")
}

# Appends the plan of GCC or Clang. In the output of -###, each command starts with a space.
read_host_plan() {
  local text line IFS=$'\n'
  text=$("$@" '-###' 2>&1 </dev/null) || return
  case $text in
  *'"-cc1"'*) family=clang ;;
  */cc1*) family=gcc ;;
  *) return 1 ;;
  esac
  for line in $text; do
    case $line in
    LIBRARY_PATH=* | MAKEFLAGS=* | 'Configured with'* | ' (in-process)') continue ;;
    COLLECT_GCC=*) add_program "${line#*=}" && driver=$program || return ;;
    ' "'*) [[ $line =~ ^\ \"([^\"]+) ]] && add_program "${BASH_REMATCH[1]}" || return ;;
    ' '*) [[ $line =~ ^\ ([^\ ]+) ]] && add_program "${BASH_REMATCH[1]}" || return ;;
    esac
    [[ $line != *'" "-cc1" '* ]] || driver=$program
    plan+=$line$'\n'
  done
}

# nvcc prints variables and then commands, as it would hand them to a shell. Its last command runs the host compiler.
read_nvcc_plan() {
  local text line lines words host=() here CICC_PATH NVVMIR_LIBRARY_DIR PATH=$PATH
  text=$("$@" --dryrun 2>&1 </dev/null) || return
  if [[ $text == *_stderr* ]]; then # with --threads, the commands come in any order
    text=$(NVCC_APPEND_FLAGS="$NVCC_APPEND_FLAGS --threads 1" "$@" --dryrun 2>&1 </dev/null) || return
  fi
  # shellcheck disable=SC2206
  IFS=$'\n' eval 'lines=($text)'
  for line in "${lines[@]}"; do
    case $line in
    '#$ LD_LIBRARY_PATH='*) continue ;; # these two differ between CPU and GPU nodes
    '#$ PATH='*) PATH=${line#*=} nvcc_path=$PATH && continue ;;
    '#$ _HERE_='*) here=${line#*=} ;;
    '#$ CICC_PATH='*) CICC_PATH=${line#*=} ;;
    '#$ NVVMIR_LIBRARY_DIR='*) set +f && plan_programs+=("${line#*=}"/*.bc) && set -f ;;
    '#$ --'* | '#$ rm '*) ;;
    '#$ '*' -'*)
      if [[ ! $line =~ ^...[A-Z_]+= ]]; then
        eval "words=(${line:3})" && add_program "${words[0]}" || return
        [[ $line != *' -E -x c++ '* ]] || passes+=("${line:3}")
        [[ $line != *' -c -x c++ '* ]] || host=("${words[@]:0:${#words[@]}-3}")
      fi
      ;;
    esac
    plan+=$line$'\n'
  done
  ((${#passes[@]} > 1 && ${#host[@]} > 0)) && read_host_plan "${host[@]}" /dev/null && family=nvcc driver=$here/nvcc
}
