pools:
  cpu-builder:
    github: {url: https://github.com/acme, secretName: github}
    resources: {cpu: 30, memory: 110Gi, disk: 200Gi}
    cache: {git: true} # the real project has LLVM as a submodule
    containerJobs: {images: ["registry.example.com/ci-build:*"]}
    imagePullSecrets: [{name: registry-login}] # in place of the workflow's container.credentials
