# What an instance type needs to be a node, and what EKS leaves of it for pods. It has no provider.

locals {
  arm = contains(var.machine.supported_architectures, "arm64")
  gpu = one(var.machine.gpus)

  # These are nodeadm's reservations. Reserved memory grows with the number of pods that the network interfaces allow.
  reserved_cpu = 0.08 + 0.0025 * max(0, var.machine.default_vcpus - 4)
  max_pods     = var.machine.maximum_network_interfaces * (var.machine.maximum_ipv4_addresses_per_interface - 1) + 2
  # The hypervisor and the kernel take up to 7.5%, as Karpenter assumes, and the eviction threshold 100Mi.
  memory_gib = (0.925 * var.machine.memory_size - (255 + 11 * local.max_pods) - 100) / 1024

  # The file system takes under 2%, the eviction threshold 10% and the kubelet 1Gi. Instance stores are sized in GB.
  raw_disk_gib         = var.local_ssd ? var.machine.total_instance_storage * 1e9 / pow(1024, 3) : var.disk_size_gb
  allocatable_disk_gib = floor(0.88 * local.raw_disk_gib - 1)
  # EKS reserves nothing for the system and the images, which share that disk.
  images_gib = min(50, 0.4 * local.raw_disk_gib)

  node_config = merge(
    var.local_ssd ? { instance = { localStorage = { strategy = "RAID0" } } } : null,
    var.image_streaming ? { featureGates = { FastImagePull = true } } : null,
  )
}
