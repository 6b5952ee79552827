name: Build and test

on:
  push:
    branches: [main]
  pull_request:

jobs:
  # Compiling needs no GPU.
  build:
    runs-on: linux-amd64-cpu16
    timeout-minutes: 240
    container: nvidia/cuda:12.9.1-devel-ubuntu22.04
    steps:
      - uses: actions/checkout@v5
      - run: make
      - uses: actions/upload-artifact@v4
        with: {name: tests, path: column_test}

  test:
    name: CUDA ${{ matrix.cuda }}, ${{ matrix.driver }} driver
    needs: build
    strategy:
      fail-fast: false
      matrix:
        include:
          - {cuda: 12.2.2, driver: earliest}
          - {cuda: 12.9.1, driver: latest}
    runs-on: linux-amd64-gpu-l4-${{ matrix.driver }}-1
    timeout-minutes: 240
    container:
      image: nvidia/cuda:${{ matrix.cuda }}-base-ubuntu22.04
      options: --gpus all
    steps:
      - uses: actions/download-artifact@v5
        with: {name: tests}
      - name: Show the GPU
        run: echo "CUDA $CUDA_VERSION on $(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader)"
      - name: Test
        run: chmod +x column_test && ./column_test
