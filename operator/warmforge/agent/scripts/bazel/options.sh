# shellcheck shell=bash
# Works out the options that a starting Bazel will have, from its command line, its rc files and their --config sections.
#
# Sourced by: answer.sh, which calls split_command_line, collect_options and own_remote_option, in that order.
# Reads: answer.sh's `variables`, `workspace` and start_folder, and the rc files that this Bazel reads.

BAZEL_COMMANDS='^(analyze-profile|aquery|build|canonicalize-flags|clean|config|coverage|cquery|dump|fetch|help|info|license|mobile-install|mod|print_action|query|run|shutdown|sync|test|vendor|version)$'
# The options that matter to us and whose value may come as a separate word, as in `--config ci`.
VALUED_STARTUP_OPTIONS='^--(bazelrc|output_base|output_user_root|install_base|digest_function|invocation_policy)$'
VALUED_OPTIONS='^--(config|remote_(cache|http_cache|executor|proxy|download_outputs)|credential_helper|(action|host_action|repo|test)_env'
VALUED_OPTIONS+='|[a-z_]+opt|define|python_path|run_under|repository_cache)$'

# words_before_ours counts the words of rc files that Bazel reads before ~/.bazelrc. Our options override those words.
command='' options=() typed_startup=() typed_options=() rc_words=() rc_sections=() words_before_ours=0 before_ours=''
declare -A read_files=() used_sections=()

# Sets command, typed_startup and typed_options. An option and its value become one word.
split_command_line() {
  while (($#)) && [[ $1 != -- ]]; do
    if [[ -z $command && $1 =~ $VALUED_STARTUP_OPTIONS ]]; then
      typed_startup+=("$1=$2") && shift
    elif [[ -z $command && $1 =~ $BAZEL_COMMANDS ]]; then
      command=$1
    elif [[ -z $command ]]; then
      typed_startup+=("$1")
    elif [[ $1 =~ $VALUED_OPTIONS ]]; then
      typed_options+=("$1=$2") && shift
    else
      typed_options+=("$1")
    fi
    shift
  done
}

# Splits a line into `words`. As in a shell, quotes and backslashes protect spaces, and # starts a comment.
split_rc_line() {
  local rest=$1 word='' quote='' plain='^[^[:space:]\\#"'\'']+' character
  words=()
  while [[ -n $rest ]]; do
    if [[ $rest =~ $plain ]]; then
      word+=${BASH_REMATCH[0]} rest=${rest:${#BASH_REMATCH[0]}}
      continue
    fi
    character=${rest:0:1} rest=${rest:1}
    case $quote$character in
    *\\) word+=${rest:0:1} rest=${rest:1} ;;
    \'\' | \"\") quote='' ;;
    \' | \") quote=$character ;;
    \#) break ;;
    [[:space:]]) [[ -z $word ]] || words+=("$word") && word='' ;;
    *) word+=$character ;;
    esac
  done
  [[ -z $word ]] || words+=("$word")
}

# read_rc FILE appends to rc_words, and each word's section, such as build:rbe, to rc_sections.
read_rc() {
  local file=$1 line whole='' words index
  [[ $file == /* ]] || file=$start_folder/$file
  [[ -f $file && -r $file && -z ${read_files[$file]} ]] || return 0
  read_files[$file]=1
  while IFS= read -r line || [[ -n $line$whole ]]; do
    whole+=${line%$'\r'}
    [[ $whole != *\\ ]] || { whole=${whole%\\} && continue; }
    split_rc_line "$whole"
    whole=''
    if [[ ${words[0]} == import || ${words[0]} == try-import* ]]; then
      line=${words[${#words[@]} - 1]}
      [[ $line != %workspace%* ]] || line=$workspace${line#%workspace%}
      read_rc "$line"
      continue
    fi
    for ((index = 1; index < ${#words[@]}; index++)); do
      rc_sections+=("${words[0]}")
      if [[ ${words[index]} =~ $VALUED_OPTIONS || ${words[index]} =~ $VALUED_STARTUP_OPTIONS ]]; then
        rc_words+=("${words[index]}=${words[index + 1]}") && ((index++))
      else
        rc_words+=("${words[index]}")
      fi
    done
  done <"$file"
}

# Reads the rc files in Bazel's order. Fails if one of them is a pipe: reading it here would leave nothing for Bazel.
read_rc_files() {
  local option file files
  [[ " ${typed_startup[*]} " == *' --nosystem_rc '* ]] || read_rc /etc/bazel.bazelrc
  [[ " ${typed_startup[*]} " == *' --noworkspace_rc '* ]] || read_rc "$workspace/.bazelrc"
  words_before_ours=${#rc_words[@]}
  [[ " ${typed_startup[*]} " == *' --nohome_rc '* ]] || read_rc "${variables[HOME]}/.bazelrc"
  IFS=, read -r -a files <<<"${variables[BAZELRC]}"
  for option in "${typed_startup[@]}"; do
    [[ $option != --bazelrc=/dev/null ]] || break
    [[ $option != --bazelrc=* ]] || files+=("${option#*=}")
  done
  for file in "${files[@]}"; do
    [[ $file != /dev/fd/* && $file != /dev/stdin && $file != /proc/* && ! -p $file ]] || return
    read_rc "$file"
  done
}

use_option() {
  [[ -z $before_ours || $1 != --remote_download_* ]] || return 0 # our --remote_download_outputs overrides this option
  options+=("$1")
  [[ $1 != --config=* ]] || use_sections ":${1#*=}"
  [[ $1 != --enable_platform_specific_config* ]] || use_sections :linux
}

# use_sections SUFFIX adds the rc options that apply to this command. SUFFIX is '' for plain lines, or ':NAME' for the
# lines of --config=NAME.
use_sections() {
  local index applying=" always$1 common$1 build$1 $command$1 "
  [[ -z ${used_sections[$before_ours.$1]} ]] || return 0
  used_sections[$before_ours.$1]=1
  [[ $command != coverage ]] || applying+="test$1 "
  [[ -n $1 ]] || applying+='startup '
  for index in "${!rc_sections[@]}"; do
    [[ $applying == *" ${rc_sections[index]} "* ]] || continue
    if [[ -z $1 && ${rc_sections[index]} =~ ^(always|common|build)$ ]] && ((index < words_before_ours)); then
      before_ours=1 use_option "${rc_words[index]}"
    else
      use_option "${rc_words[index]}"
    fi
  done
}

# Sets options, in no particular order.
collect_options() {
  local option
  read_rc_files || return
  use_sections ''
  for option in "${typed_startup[@]}" "${typed_options[@]}"; do use_option "$option"; done
}

# Prints the name of an option that ours would override, or that does not go with a plain HTTP cache.
own_remote_option() {
  local option
  shopt -s nocasematch
  for option in "${options[@]}"; do
    case ${option/#--experimental_/--} in
    --digest_function=sha256 | --digest_function=sha-256) continue ;;
    --google_default_credentials=[0fn]* | --remote_require_cached=[0fn]*) continue ;;
    --remote_download_outputs=all | --credential_helper=*=*) continue ;;
    # With these a hit would leave outputs off the disk. A credential helper for all hosts would get our URL too.
    --remote_download_minimal | --remote_download_toplevel | --remote_download_outputs=* | --credential_helper=?*) ;;
    --remote_cache=* | --remote_http_cache=* | --remote_executor=?* | --remote_proxy=?* | --remote_downloader*) ;;
    --noremote_upload_local_results | --remote_upload_local_results=[0fn]*) ;;
    --noremote_accept_cached | --remote_accept_cached=[0fn]* | --remote_require_cached*) ;;
    --remote_output_service* | --remote_scrubbing_config* | --google_default_credentials* | --google_credentials*) ;;
    --digest_function=* | --invocation_policy=*) ;;
    *) continue ;;
    esac
    printf '%s' "${option%%=*}"
    return
  done
}
