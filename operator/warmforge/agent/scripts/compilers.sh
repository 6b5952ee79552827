# shellcheck shell=bash
# Sends compiles through our launcher, and guards a ccache that a project runs by itself.

configure_launcher() {
  local language
  for language in C CXX CUDA; do
    preset "CMAKE_${language}_COMPILER_LAUNCHER" "$tools_dir/compiler-launcher"
    share_with_containers "CMAKE_${language}_COMPILER_LAUNCHER"
  done
}

configure_ccache() {
  [[ -z ${CCACHE_REMOTE_STORAGE+set}${CCACHE_SECONDARY_STORAGE+set}${CCACHE_PREFIX_CPP+set} ]] || return 0
  export CCACHE_REMOTE_STORAGE=$1/ccache
  export CCACHE_SECONDARY_STORAGE=$1/ccache # its name before ccache 4.7
  export CCACHE_PREFIX_CPP=$tools_dir/ccache-preprocessor
  preset CCACHE_NODIRECT 1 # a direct hit would not pass that guard
  share_with_containers CCACHE_{REMOTE_STORAGE,SECONDARY_STORAGE,PREFIX_CPP,NODIRECT}
}

configure_sccache() {
  preset SCCACHE_WEBDAV_ENDPOINT "$1/sccache"
  preset SCCACHE_IDLE_TIMEOUT 0 # or its statistics start over during a long link
  preset SCCACHE_IGNORE_SERVER_IO_ERROR 1
  share_with_containers SCCACHE_{WEBDAV_ENDPOINT,IDLE_TIMEOUT,IGNORE_SERVER_IO_ERROR}
}

configure_compilers() {
  [[ $compiler_cache != none ]] || return 0
  [[ :$PATH == ":$tools_dir/bin:"* ]] || export PATH=$tools_dir/bin:$PATH
  configure_ccache "$1"
  configure_launcher
  [[ $compiler_cache != sccache ]] || configure_sccache "$1"
}
