pools:
  linux-x86-bazel:
    github: {url: https://github.com/acme, secretName: github}
    resources: {cpu: 62, memory: 230Gi, disk: 500Gi}
    docker:
      enabled: true
      registryMirrors: [https://mirror.gcr.io] # every pod asks for the manifest, and Docker Hub limits that
    cache:
      volume: {size: 300Gi}
