# shellcheck shell=bash
# Points compilers at the agent.

configure_sccache() {
  preset SCCACHE_WEBDAV_ENDPOINT "$1/sccache"
  preset SCCACHE_IDLE_TIMEOUT 0 # or its statistics start over during a long link
  preset SCCACHE_IGNORE_SERVER_IO_ERROR 1
  export PATH=$PATH:$tools_dir/bin # last, so that the image's own sccache wins
  local language
  for language in C CXX CUDA; do
    preset "CMAKE_${language}_COMPILER_LAUNCHER" "$tools_dir/compiler-launcher"
  done
}

configure_ccache() {
  if [[ -z ${CCACHE_REMOTE_STORAGE+set}${CCACHE_SECONDARY_STORAGE+set} ]]; then
    export CCACHE_REMOTE_STORAGE=$1/ccache
    export CCACHE_SECONDARY_STORAGE=$1/ccache # its name before ccache 4.7
  fi
  preset CCACHE_BASEDIR "$runner_dir/_work"
  [[ -n ${CCACHE_HASHDIR+set} ]] || preset CCACHE_NOHASHDIR 1
}

configure_compilers() {
  configure_sccache "$1"
  configure_ccache "$1"
  share_with_containers SCCACHE_{WEBDAV_ENDPOINT,IDLE_TIMEOUT,IGNORE_SERVER_IO_ERROR} CMAKE_{C,CXX,CUDA}_COMPILER_LAUNCHER \
    CCACHE_{REMOTE_STORAGE,SECONDARY_STORAGE,NOHASHDIR}
}
