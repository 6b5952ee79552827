# Each step checks itself.
on: push
env:
  http_proxy: ${{ vars.DEAD_PROXY }}
  no_proxy: example.com
jobs:
  build:
    runs-on: docker
    env: # apart, because the keys of one mapping must differ in more than case
      HTTP_PROXY: ${{ vars.DEAD_PROXY }}
      NO_PROXY: example.com
    container:
      image: gcc:12
      env: {FROM_CONTAINER: "yes"}
      options: --hostname builder --memory 1200m
      volumes: ["/tmp/shared:/shared"]
    services:
      web:
        image: web
        volumes: ["/tmp/shared:/www"]
        options: --health-cmd "wget -qO- 127.0.0.1/etc/passwd" --health-interval 200ms
    defaults: {run: {shell: bash}}
    steps:
      - uses: actions/checkout@v5
      - name: Settings and paths
        run: |
          test "$FROM_CONTAINER $HOSTNAME $HOME $PWD" = "yes builder /github/home /__w/containers/containers"
          test "$GITHUB_WORKSPACE" = "$PWD"
          echo "$PWD/bin" >>"$GITHUB_PATH"
      - name: The service, by its name
        run: |
          echo served >/shared/page
          exec 3<>/dev/tcp/web/80
          printf 'GET /www/page HTTP/1.0\r\n\r\n' >&3
          grep -x served <&3
      - name: A miss and a hit, though the workflow replaces no_proxy and adds to PATH
        run: sccache gcc -O1 -c answer.c && sccache gcc -O1 -c answer.c # an entry that no other job has
      - name: Shared memory
        run: dd if=/dev/zero of=/dev/shm/tensor bs=1M count=1024
      - name: More memory than the container may have
        run: tail /dev/zero
