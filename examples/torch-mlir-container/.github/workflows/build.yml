name: Build

on:
  push:
    branches: [main]
  pull_request:

concurrency:
  group: build-${{ github.event.number || github.sha }}
  cancel-in-progress: true

jobs:
  build:
    runs-on: cpu-builder
    timeout-minutes: 240
    container: registry.example.com/ci-build:latest
    env:
      # The project's own ccache settings stay. Only the steps that saved and restored this folder are gone.
      CCACHE_DIR: /tmp/ccache
      CCACHE_COMPILERCHECK: content
    steps:
      - uses: actions/checkout@v5
      - name: Configure
        run: cmake -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_COMPILER_LAUNCHER=ccache
      - name: Build
        run: cmake --build build
      - name: Test
        run: build/fold
      - name: Show ccache's statistics
        run: ccache --show-stats
