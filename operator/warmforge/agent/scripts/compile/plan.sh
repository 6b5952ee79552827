# shellcheck shell=bash
# A compile's plan: the commands that the compiler's driver says that it would run.
#
# The command line alone says too little. The plan shows what `native` means on this machine, what a wrapper script, a
# response file or NVCC_APPEND_FLAGS adds, and which programs do the work.

# These make a compiler read or write files that we would not know of.
UNSAFE_OPTIONS='-f(dump-|opt-info[^ ]*=|plugin|pass-plugin|module|prebuilt-module|deps-|profile-(use|note)|auto-profile'
UNSAFE_OPTIONS+='|branch-probabilities|diagnostics-(add-output|set-output|format=[a-z]*-file)|time-trace|device-time-trace'
UNSAFE_OPTIONS+='|save-optimization-record|syntax-only|compare-debug|analyzer)|--?save-temps|-aux-info|-opt-record-file|-stats-file'
UNSAFE_OPTIONS+="|-emit-pch|-ivfsoverlay|-wrapper|(-load|-MJ|--MD)[\"' ]"
# ccache keeps the extra outputs of these, but only if it sees the option. On the left is how a plan shows it.
EXTRA_OUTPUTS=(
  '-ftest-coverage|-fprofile-arcs|-coverage-notes-file' '-?-coverage|-ftest-coverage|-fprofile-arcs'
  '-fprofile-generate' '-fprofile-generate'
  '-gsplit-dwarf|-split-dwarf-file' '-gsplit-dwarf'
  '-fstack-usage|-stack-usage-file' '-fstack-usage'
  '-fcallgraph-info' '-fcallgraph-info'
  '-serialize-diagnostic-file' '--serialize-diagnostics'
  '-MM?D|-dependency-file|Filter Dependencies' '-MM?D|-Wp,-MM?D|--generate-(nonsystem-)?dependencies-with-compile'
)
# Compilers read these themselves, so they show in no plan. ccache adds the locale's.
COMPILER_VARIABLES=(
  CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH OBJC_INCLUDE_PATH OBJCPLUS_INCLUDE_PATH
  LANGUAGE GCC_COLORS GCC_URLS TERM_URLS GCC_EXTRA_DIAGNOSTIC_OUTPUT
)

# read_command COMPILER ARGUMENT... fails unless the command makes one object file.
read_command() {
  # A build system's trial compiles run in folders with random names, so they would never hit.
  case $PWD/ in */CMakeFiles/CMakeScratch/* | */CMakeFiles/CMakeTmp/* | */meson-private/*) return 1 ;; esac
  [[ -z $DEPENDENCIES_OUTPUT$SUNPRO_DEPENDENCIES ]] || return
  local argument compiles=0
  for argument in "${@:2}"; do
    case $argument in
    -c | --compile | -dc | --device-c) compiles=1 ;;
    -E | -S | -M | -MM | -P | -v | -\#\#\# | -dryrun | --dryrun | --version | --help* | -print-* | - | /dev/[!n]* | conftest.*) return 1 ;;
    --output* | -o=* | -odir* | -keep* | --keep* | -time | --time* | -dumpbase* | -dumpdir | -Xassembler) return 1 ;;
    -Wa,*-a*=* | -Wa,*--MD*) return 1 ;;
    esac
  done
  ((compiles))
}

# read_plan COMPILER ARGUMENT... sets plan, family and plan_programs, and for nvcc `passes` and `nvcc_path`.
read_plan() {
  local -x TMPDIR=$scratch_dir
  local name
  plan='' plan_programs=() passes=()
  add_program "$1" || return
  case ${1##*/} in
  nvcc | nvcc[-.]*) read_nvcc_plan "$@" ;;
  *) read_host_plan "$@" ;;
  esac || return
  while [[ $plan =~ $scratch_dir[^\ \"\']*|tmpxft_[0-9a-f]+_[0-9a-f]+ ]]; do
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

add_program() {
  if [[ $1 == */* ]]; then
    plan_programs+=("$1")
  else
    hash -- "$1" && plan_programs+=("${BASH_CMDS[$1]}")
  fi
}

# GCC and Clang start each command with a space.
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
    ' "'*) [[ $line =~ ^\ \"([^\"]+) ]] && add_program "${BASH_REMATCH[1]}" || return ;;
    ' '*) [[ $line =~ ^\ ([^\ ]+) ]] && add_program "${BASH_REMATCH[1]}" || return ;;
    esac
    plan+=$line$'\n'
  done
}

# nvcc prints variables and then commands, as it would hand them to a shell. Its last command runs the host compiler.
read_nvcc_plan() {
  local text line lines words host=() CICC_PATH NVVMIR_LIBRARY_DIR PATH=$PATH
  text=$("$@" --dryrun 2>&1 </dev/null) || return
  # shellcheck disable=SC2206
  IFS=$'\n' eval 'lines=($text)'
  for line in "${lines[@]}"; do
    case $line in
    '#$ LD_LIBRARY_PATH='*) continue ;; # these two differ between CPU and GPU nodes
    '#$ PATH='*) PATH=${line#*=} nvcc_path=$PATH && continue ;;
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
  ((${#passes[@]} > 1 && ${#host[@]} > 0)) && read_host_plan "${host[@]}" /dev/null && family=nvcc
}
