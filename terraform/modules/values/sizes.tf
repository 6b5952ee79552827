# What a job gets: an equal share of a node, after the DaemonSets and its own pod's sidecars.

locals {
  daemon_sets = { cpu = 1, memory_gib = 1.5, disk_gib = 1 }
  sidecars    = { cpu = 0.25, memory_gib = 0.5, disk_gib = 1 }
  # In a container pool, the runner has a container of its own beside the job's.
  runner_container = { cpu = 0.1, memory_gib = 0.25, disk_gib = 0 }
  container_pools = [
    for name, pool in var.pools : name
    if pool.container_images != null || can(var.chart_values.pools[name].containerJobs.images)
  ]

  room = {
    for name, pool in var.pools : name => merge(
      { gpus = floor(pool.node.gpus / pool.runners_per_node) },
      {
        for what, taken in local.daemon_sets :
        what => (pool.node[what] - taken) / pool.runners_per_node - local.sidecars[what] - (contains(local.container_pools, name) ? local.runner_container[what] : 0)
      },
    )
  }

  resources = {
    for name, room in local.room : name => {
      cpu    = floor(room.cpu)
      memory = "${floor(room.memory_gib)}Gi"
      disk   = "${floor(room.disk_gib)}Gi"
      gpu    = room.gpus
    }
  }

  gib = pow(1024, 3)
  units = {
    "" = 1, m = 0.001, k = 1e3, M = 1e6, G = 1e9, T = 1e12, Ki = 1024, Mi = pow(1024, 2), Gi = local.gib, Ti = pow(1024, 4)
  }

  # The user's own `resources`, in cores, bytes and GPUs. The chart refuses a quantity that cannot be read here.
  asked = {
    for name in keys(var.pools) : name => {
      for field in ["cpu", "memory", "disk", "gpu"] : field => try(
        [for parts in regexall("^([0-9.]+)([A-Za-z]*)$", var.chart_values.pools[name].resources[field]) : parts[0] * local.units[parts[1]]][0],
        null,
      )
    }
  }

  docker_pools = [for name, spec in try(var.chart_values.pools, {}) : name if try(tobool(spec.docker.enabled), false) == true]

  misfits = flatten([
    for name, pool in var.pools : [
      min(local.room[name].cpu, local.room[name].memory_gib, local.room[name].disk_gib) >= 1 ? [] : [
        "Pool ${name} leaves a job less than one core, 1Gi of memory or 1Gi of disk. Choose a larger machine_type or disk_size_gb, or fewer runners_per_node."
      ],
      pool.node.gpus % pool.runners_per_node == 0 ? [] : [
        "Pool ${name} cannot share ${pool.node.gpus} GPUs among ${pool.runners_per_node} runners. Make runners_per_node divide them."
      ],
      !(contains(local.docker_pools, name) && contains(local.container_pools, name)) ? [] : [
        "Pool ${name} is both a container pool and a Docker pool. Make two pools."
      ],
      !contains(local.docker_pools, name) || (pool.runners_per_node == 1 && coalesce(local.asked[name].gpu, pool.node.gpus) == pool.node.gpus) ? [] : [
        "Pool ${name} has Docker, so a job reaches its whole node. Keep runners_per_node at 1, and leave it all the GPUs."
      ],
      !contains(local.docker_pools, name) || pool.node.gpus == 0 || can(var.chart_values.pools[name].docker.image) || can(var.chart_values.dockerImage) ? [] : [
        "Pool ${name} has Docker and GPUs, which the default daemon cannot pass on. Set its docker.image to one with the NVIDIA Container Toolkit."
      ],
      [
        for field, most in {
          cpu    = local.room[name].cpu
          memory = local.room[name].memory_gib * local.gib
          disk   = local.room[name].disk_gib * local.gib
          gpu    = local.room[name].gpus
        } :
        "Pool ${name} asks for more ${field} than its nodes have room for, so no job would start. Lower chart_values.pools.${name}.resources.${field} to ${local.resources[name][field]}, or remove it."
        if coalesce(local.asked[name][field], most) > most
      ],
    ]
  ])
}
