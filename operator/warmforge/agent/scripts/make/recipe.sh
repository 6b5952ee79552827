# shellcheck shell=sh
# Runs a line of an object file's recipe, with the launcher in front of the compiler. Make has printed the line already.
#
# Run by: Make's shell, as cache.mk arranges.
# Usage: recipe.sh SHELL FLAG... LINE

set +eu
tools_dir=${0%/make/*}
for line; do :; done

is_the_systems() {
  case $1 in /usr/bin/* | /bin/*) return 0 ;; */*) return 1 ;; esac
  folders=$PATH:
  until [ -x "${folders%%:*}/$1" ] || [ -z "$folders" ]; do folders=${folders#*:}; done
  case $folders in /usr/bin:* | /bin:*) ;; *) return 1 ;; esac
}

# Sets `compiler` to the line's first word that names an installed compiler, unless a cache comes before it.
# The system's own GCC is left to compile/gcc-stage.sh. One that was unpacked elsewhere, as conda's is, ignores that.
find_compiler() {
  case " $line " in *' -c '* | *' -dc '* | *' --compile '* | *' --device-c '*) ;; *) return 1 ;; esac
  for compiler in $line; do
    compiler=${compiler##*[;&]}
    case ${compiler##*/} in
    ccache | sccache | distcc | icecc | compiler-launcher) return 1 ;;
    nvcc | clang | clang++ | clang-[0-9]* | clang++-[0-9]* | *-clang | *-clang++)
      command -v -- "$compiler" >/dev/null
      return
      ;;
    gcc | g++ | cc | c++ | gcc-[0-9]* | g++-[0-9]* | [!-]*-gcc | [!-]*-g++ | [!-]*-cc | [!-]*-c++)
      command -v -- "$compiler" >/dev/null && ! is_the_systems "$compiler"
      return
      ;;
    esac
  done
  return 1
}

# starts_a_command TEXT succeeds if a word after TEXT would be a command's name, and not inside quotes.
starts_a_command() {
  case $1 in *[![:space:]]*) ;; *) return 0 ;; esac
  case ${1%"${1##*[![:space:]\\]}"} in *'\;') return 1 ;; *';' | *'&&') /bin/sh -n -c "$1 :" 2>/dev/null ;; *) return 1 ;; esac
}

# libtool starts the compiler itself. It finds a link of that name, which leads to the launcher.
put_link_on_path() {
  folder=/tmp/warmforge-compile/links$tools_dir/$compiler
  [ -d /tmp/warmforge-compile ] || mkdir -m 1777 /tmp/warmforge-compile
  [ -e "$folder/$compiler" ] || { mkdir -p "$folder" && ln -s "$tools_dir/bin/sccache" "$folder/$compiler"; }
  PATH=$folder:$PATH
}

# Make runs a line without special characters by itself. `echo` is then the program, and not the shell's own.
run_like_make() {
  case "$# $1 $2" in '3 /bin/sh -c' | '3 /bin/sh -ec') ;; *) return ;; esac
  case $line in *[][\#\;\"*?\&\|\<\>\(\){}\$\`^~!]* | *'
'*) return ;; esac
  eval "set -- $line"
  case $1 in echo | printf | pwd) exec "$@" ;; '' | *=*) return ;; esac
  command -v -- "$1" >/dev/null && return
  level=$((MAKELEVEL - 1))
  [ "$level" -gt 0 ] && level=[$level] || level=''
  echo "make$level: $1: No such file or directory" >&2
  exit 127
}

set -f
if ! find_compiler; then
  run_like_make "$@"
  exec "$@"
fi
before=${line%%"$compiler"[[:space:]]*}
if [ "$before" != "$line" ] && starts_a_command "$before"; then
  line="$before$tools_dir/compiler-launcher ${line#"$before"}"
else
  case $compiler in */*) ;; *) case $line in *--mode=compile*) put_link_on_path 2>/dev/null ;; esac ;; esac
fi
count=$#
for word; do
  [ $((count -= 1)) -gt 0 ] || word=$line
  shift
  set -- "$@" "$word"
done
exec "$@"
