module "machine" {
  source   = "./modules/machine"
  for_each = var.pools

  pool            = each.key
  machine_type    = each.value.machine_type
  on_demand       = each.value.on_demand
  gpu             = each.value.gpu
  gpu_driver      = each.value.gpu_driver
  disk_type       = each.value.disk_type
  disk_size_gb    = each.value.disk_size_gb
  local_ssd       = each.value.local_ssd
  image_streaming = each.value.image_streaming
}

module "system_machine" {
  source = "./modules/machine"

  pool         = "system_pool"
  machine_type = var.system_pool.machine_type
}

resource "google_container_node_pool" "system" {
  project  = var.project
  cluster  = local.cluster.name
  location = local.cluster.location
  name     = "${var.name}-system"
  # One zone, so that a new node can attach the shared cache's volume.
  node_locations     = [var.zones[0]]
  initial_node_count = var.system_pool.min_nodes

  autoscaling {
    total_min_node_count = var.system_pool.min_nodes
    total_max_node_count = var.system_pool.max_nodes
  }

  network_config {
    enable_private_nodes = true
  }

  node_config {
    machine_type    = var.system_pool.machine_type
    image_type      = "COS_CONTAINERD"
    disk_type       = module.system_machine.disk_type
    disk_size_gb    = 100
    labels          = module.values.system_labels
    service_account = google_service_account.nodes.email
    oauth_scopes    = local.node_scopes

    workload_metadata_config {
      mode = "GKE_METADATA"
    }
  }

  lifecycle {
    ignore_changes = [initial_node_count]

    precondition {
      condition     = module.system_machine.node.gpus == 0 && module.system_machine.node.architecture == "amd64"
      error_message = "GKE taints GPU and ARM nodes, so the operator would not run there. Choose an x86 system_pool.machine_type without a GPU."
    }
  }

  depends_on = [google_project_iam_member.nodes]
}

resource "google_container_node_pool" "runners" {
  for_each = {
    for name, node_pool in module.values.node_pools :
    name => merge(node_pool, { settings = var.pools[node_pool.pool], machine = module.machine[node_pool.pool] })
  }

  project            = var.project
  cluster            = local.cluster.name
  location           = local.cluster.location
  name               = each.key
  node_locations     = coalesce(each.value.settings.zones, var.zones)
  initial_node_count = 0
  # A node then takes 128 of the pod range's addresses in place of 256.
  max_pods_per_node = 64

  autoscaling {
    total_min_node_count = 0
    total_max_node_count = each.value.max_nodes
    location_policy      = "ANY"
  }

  network_config {
    enable_private_nodes = true
  }

  node_config {
    machine_type    = each.value.settings.machine_type
    spot            = each.value.spot
    image_type      = "COS_CONTAINERD"
    disk_type       = each.value.machine.disk_type
    disk_size_gb    = each.value.settings.disk_size_gb
    labels          = each.value.labels
    service_account = google_service_account.nodes.email
    oauth_scopes    = local.node_scopes

    # Pods see GKE's metadata server, which hides the node's identity.
    workload_metadata_config {
      mode = "GKE_METADATA"
    }

    # GKE adds nvidia.com/gpu=present:NoSchedule to GPU nodes itself, and can refuse a duplicate of that taint.
    taint {
      key    = module.values.runner_taint.key
      value  = module.values.runner_taint.value
      effect = "NO_SCHEDULE"
    }

    # GKE installs the driver and the device plugin.
    dynamic "guest_accelerator" {
      for_each = each.value.machine.gpu[*]
      content {
        type  = guest_accelerator.value.type
        count = guest_accelerator.value.count
        gpu_driver_installation_config {
          gpu_driver_version = guest_accelerator.value.driver
        }
      }
    }

    dynamic "ephemeral_storage_local_ssd_config" {
      for_each = each.value.machine.local_ssds > 0 ? [each.value.machine.local_ssds] : []
      content {
        local_ssd_count = ephemeral_storage_local_ssd_config.value
      }
    }

    gcfs_config {
      enabled = each.value.settings.image_streaming
    }

    gvnic {
      enabled = true
    }
  }

  lifecycle {
    ignore_changes = [initial_node_count]
  }

  # GKE taints a GPU pool only if a pool without GPUs exists.
  depends_on = [google_container_node_pool.system]
}
