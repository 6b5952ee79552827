# On main, one job builds. In a pull request, two do, and then one is cancelled and the other runs out of memory.
on: [push, pull_request]
jobs:
  build:
    name: ${{ matrix.end }}
    runs-on: containers
    strategy:
      fail-fast: false
      matrix:
        end: [ENDINGS]
    container:
      image: build:jenkins
      options: --gpus all --shm-size 256m -e "FROM_OPTION=a  b"
      env: {FROM_CONTAINER: container}
    steps:
      - uses: actions/checkout@v5
      - name: Build
        run: |
          make -j2 && ./sum
          bazel --batch build //:sum && bazel-bin/sum
      - name: The machine
        run: |
          for parent in . "$HOME" "$RUNNER_TEMP"; do mkdir "$parent/new"; test ! -g "$parent/new"; rmdir "$parent/new"; done
          echo "$(id -un) in $PWD with $HOME, $(nproc) core, $(nvidia-smi --query-gpu=name --format=csv,noheader)"
          echo "$FROM_IMAGE, $FROM_OPTION, $FROM_CONTAINER, $CI"
          grep -q '"repository"' /github/workflow/event.json
          test "$(df -k --output=size /dev/shm | tail -1)" -ge 262144
          test ! -e /warmforge/runner
          test ! -e /warmforge/identity
          if touch /__e/node20/bin/node 2>/dev/null; then exit 1; fi
      - id: composite
        uses: ./composite
      - id: script
        uses: ./script
        with: {odd-name: "two\nlines, ü"}
      - name: File commands
        shell: bash
        working-directory: script
        run: echo "$(added) ${PWD##*/} $FROM_FILE ${{ steps.composite.outputs.said }} ${{ steps.script.outputs.said }}"
      - name: Hold
        if: matrix.end != 'success'
        run: |
          trap 'echo interrupted; exit 1' INT
          echo holding
          until [ -e /tmp/go ]; do sleep 0.1; done
      - name: Too much memory
        if: matrix.end == 'memory'
        run: echo last words; tail /dev/zero
      - name: Afterwards
        if: always()
        run: echo "still here $(./sum)"
