# A pool's name is its label. NVIDIA's GPU Feature Discovery puts the driver's version on each node.
pools:
  linux-amd64-cpu16:
    github: &github {url: https://github.com/acme, secretName: github}
    resources: {cpu: 15, memory: 56Gi, disk: 200Gi}
    containerJobs: &cuda-images {images: ["nvidia/cuda:*"]}

  linux-amd64-gpu-l4-earliest-1:
    github: *github
    resources: &one-gpu {cpu: 7, memory: 26Gi, gpu: 1, disk: 100Gi}
    containerJobs: *cuda-images
    gpuCheck: {minDriverVersion: "535"}
    placements:
      - {name: driver-535, nodeSelector: {nvidia.com/cuda.driver-version.major: "535"}}

  linux-amd64-gpu-l4-latest-1:
    github: *github
    resources: *one-gpu
    containerJobs: *cuda-images
    gpuCheck: {minDriverVersion: "580"}
    placements:
      - {name: driver-580, nodeSelector: {nvidia.com/cuda.driver-version.major: "580"}}
