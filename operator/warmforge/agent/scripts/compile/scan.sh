# shellcheck shell=bash
# Runs the preprocessor to learn which files a compile reads, and which paths it tried without finding a file.
#
# Sourced by: key.sh, for a compile that has no valid record.
# Reads: what read_command and read_plan in plan.sh have set.

# .incbin and .include make the assembler read a file that the preprocessor never sees.
ASSEMBLER_READS='\.incbin|(^|[[:space:]";:(]|\\[nt])\.include([[:space:]]|\\t)*\\?"'
ASSEMBLER_READS_JOINED='\.incbin|\.include\\' # without quotes and spaces, since C joins adjacent strings
# With these, the same files can give another output next time.
VOLATILE_SOURCE='__(DATE|TIME|TIMESTAMP)__|#[[:space:]]*embed[[:space:]]*["<A-Z\\]|__has_embed'
# These pragmas cannot use a macro. Others can, and the preprocessor's output does not show that macro's value.
PLAIN_PRAGMA='#pragma (GCC|clang) (diagnostic|visibility|system_header|push_options|pop_options|target ?\(")'
# No source names these headers: GCC includes stdc-predef.h by itself, and nvcc's generated code includes the others.
IMPLICIT_HEADERS=(stdc-predef.h crt/host_runtime.h crt/link.stub fatbinary_section.h)

# scan COMPILER ARGUMENT... sets key and record. It sets has_record to false if the record cannot replace a later scan.
scan() {
  local folder status
  folder=$(mktemp -d "$scratch_dir/scan.XXXXXX") || return
  scan_in "$folder" "$@"
  status=$?
  rm -rf "$folder"
  return "$status"
}

scan_in() {
  local folder=$1 IFS=$'\n' text files=() absent_files=() absent_folders=() sources=() probing=() checksums
  shift
  preprocess "$@" >"$folder/output" 2>"$folder/messages" </dev/null || return
  grep -aiqE "$ASSEMBLER_READS" "$folder/output"
  (($? == 1)) || return
  tr -d '"[:space:]' <"$folder/output" | grep -aiqE "$ASSEMBLER_READS_JOINED"
  (($? == 1)) || return

  grep -aE '^#|^ *#pragma' "$folder/output" >"$folder/directives"
  # shellcheck disable=SC2206
  text=$(awk -f "$compile_dir/sources.awk" "$folder/directives") && sources=($text) || return
  # shellcheck disable=SC2207
  probing=($(grep -ailF has_include -- "${sources[@]}"))
  if [[ $plan =~ $VOLATILE_SOURCE|has_include|-Wmissing-include-dirs|-Werror=missing-include-dirs|-Weverything ]] || grep -aqE "$VOLATILE_SOURCE" -- "${sources[@]}"; then
    has_record=false
  fi

  local words=$plan$'\n'$*
  printf '%s\n' "${IMPLICIT_HEADERS[@]/#/-include }" "$words" >"$folder/options"
  text=$(awk -f "$compile_dir/lookups.awk" input=messages "$folder/messages" input=options "$folder/options" \
    input=directives "$folder/directives" input=source "${probing[@]}" /dev/null) || return
  look_up "$text" || return

  # shellcheck disable=SC2207
  files+=("${sources[@]}" "${plan_programs[@]}" $(ldd "${plan_programs[@]}" | awk '$2 == "=>" && $3 ~ /^\// { print $3 }'))
  # shellcheck disable=SC2207
  files=($(sort -u <<<"${files[*]}"))
  checksums=$("$programs/xxhsum" -q -H2 -- "${files[@]}") || return
  [[ $plan == *'"-cc1"'* ]] || ! has_twin_headers "$checksums" || has_record=false

  key=$(
    set -o pipefail
    { plan_without_macros "$checksums" "$folder/directives" && echo "$checksums" &&
      preprocessor_warnings "$folder/messages" && cat "$folder/output"; } | hash_text
  ) || return
  key=${key%% *}
  record=$key$SECTION$checksums$SECTION${absent_files[*]}$SECTION${absent_folders[*]}
}

# -dI shows each #include after its macros were expanded, and -v the folders that were searched.
preprocess() {
  local pass arguments=() extra=(-dI -v)
  if [[ $plan == *'"-cc1"'* ]]; then extra+=(-Qunused-arguments); else extra+=(-fno-working-directory); fi
  if [[ $family == nvcc ]]; then
    for pass in "${passes[@]}"; do
      PATH=$nvcc_path eval "${pass% -o *}" '"${extra[@]}"' || return
    done
    return
  fi
  while (($#)); do
    case $1 in
    -o | -MF | -MT | -MQ) shift ;;
    -c | -o?* | -MD | -MMD | -MP | -M[FTQ]?* | -Wp,-MD,* | -Wp,-MMD,*) ;;
    *) arguments+=("$1") ;;
    esac
    shift
  done
  "${arguments[@]}" -E "${extra[@]}"
}

# look_up LINES sorts the places that lookups.awk lists into files, absent_files and absent_folders.
look_up() {
  local line name folder folders=() names
  for line in $1; do
    # shellcheck disable=SC2206
    IFS=$'\t' eval 'names=(${line:2})'
    case $line in
    V*) has_record=false ;;
    S*) folders+=("${names[0]}") ;;
    O*) [[ ! -f ${names[0]} ]] || files+=("${names[0]}") ;;
    P*) look_for "${names[0]}" || return ;;
    N*)
      for folder in "${folders[@]}"; do
        if [[ ${names[0]} == */* && ! -d $folder/${names[0]%%/*} ]]; then
          absent_folders+=("$folder/${names[0]%%/*}")
        else
          for name in "${names[@]}"; do look_for "$folder/$name" || return; done
        fi
      done
      ;;
    esac
  done
}

look_for() {
  if [[ $1 == *.gch && ${1##*/} == "${output_file##*/}" ]]; then
    return 0 # the precompiled header is this compile's own output
  elif [[ -f $1 ]]; then
    files+=("$1")
  elif [[ $1 != *.gch ]]; then
    absent_files+=("$1")
  else # GCC also takes a folder of precompiled headers
    absent_files+=("$1") absent_folders+=("$1")
    [[ ! -d $1 ]]
  fi
}

# has_twin_headers CHECKSUMS succeeds if two headers with `#pragma once` have the same content. GCC treats them as one
# file only if their modification times are equal too, and a record holds no times.
has_twin_headers() {
  local -A first=()
  local line path
  for line in $1; do
    path=${line#*  }
    : "${first[${line%% *}]:=$path}"
    [[ $path -ef ${first[${line%% *}]} ]] || ! grep -aq 'pragma.*once' -- "$path" || return 0
  done
  return 1
}

# plan_without_macros CHECKSUMS DIRECTIVES prints the plan without its -D and -U options, so that an unused macro, such
# as the commit's hash on every command, causes no miss. The options stay if a macro could change the object without
# changing the preprocessor's output.
plan_without_macros() {
  if [[ $family == nvcc || $1 == *.gch* || $plan =~ pch|record|-dwarf-debug-flags|-debug-info-macro|-fembed-bitcode|-flto ]] ||
    [[ -n $(grep -a '#pragma' "$2" | grep -avE "$PLAIN_PRAGMA") ]]; then
    echo "$plan"
  else
    sed -E -e 's/ "?-[DU]"? ("([^"\\]|\\.)*"|[^ ]+)//g' -e "s/'-[DU]' ('[^']*'|\\\\')+ //g" <<<"$plan"
  fi
}

preprocessor_warnings() {
  grep -aE ': (warning|note): ' "$1"
  (($? <= 1))
}
