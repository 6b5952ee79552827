locals {
  # One group for each zone: a cache volume needs a node in its own zone, and EC2 terminates busy nodes to
  # balance a group that spans zones.
  node_groups = merge([
    for name, node_pool in module.values.node_pools : {
      for zone in module.machine[node_pool.pool].zones : "${name}-${zone}" => merge(node_pool, {
        zone   = zone
        labels = merge(node_pool.labels, module.machine[node_pool.pool].labels)
        taints = concat([module.values.runner_taint], module.machine[node_pool.pool].taints)
      })
    }
  ]...)

  # These tags tell the autoscaler what a node of an empty group would look like.
  # EKS itself adds the tags by which it finds the group.
  node_templates = {
    for name, group in local.node_groups : name => merge(
      { for key, value in merge(group.labels, { "topology.ebs.csi.aws.com/zone" = group.zone }) : "label/${key}" => value },
      { for taint in group.taints : "taint/${taint.key}" => "${taint.value}:${taint.effect}" },
      { for resource, amount in module.machine[group.pool].resources : "resources/${resource}" => amount },
    )
  }
}

resource "aws_eks_node_group" "system" {
  cluster_name    = local.cluster.name
  version         = local.cluster.version
  node_group_name = "${var.name}-system"
  node_role_arn   = aws_iam_role.nodes.arn
  # One zone, so that a new node can attach the shared cache's volume.
  subnet_ids     = [local.subnet_ids[module.system_machine.zones[0]]]
  instance_types = [var.system_pool.machine_type]
  ami_type       = module.system_machine.ami_type
  labels         = module.values.system_labels

  launch_template {
    id      = aws_launch_template.this["system_pool"].id
    version = aws_launch_template.this["system_pool"].latest_version
  }

  scaling_config {
    min_size     = var.system_pool.min_nodes
    desired_size = var.system_pool.min_nodes
    max_size     = var.system_pool.max_nodes
  }

  lifecycle {
    ignore_changes = [scaling_config[0].desired_size]

    precondition {
      condition     = module.system_machine.node.gpus == 0
      error_message = "The system pool always runs, and needs no GPU. Choose a system_pool.machine_type without one."
    }
  }

  depends_on = [aws_iam_role_policy_attachment.nodes, aws_eks_addon.vpc_cni, aws_eks_addon.kube_proxy, data.aws_subnet.existing]
}

resource "aws_eks_node_group" "runners" {
  for_each = local.node_groups

  cluster_name    = local.cluster.name
  version         = local.cluster.version
  node_group_name = each.key
  node_role_arn   = aws_iam_role.nodes.arn
  subnet_ids      = [local.subnet_ids[each.value.zone]]
  instance_types  = [var.pools[each.value.pool].machine_type]
  ami_type        = module.machine[each.value.pool].ami_type
  capacity_type   = each.value.spot ? "SPOT" : "ON_DEMAND"
  labels          = each.value.labels

  dynamic "taint" {
    for_each = each.value.taints
    content {
      key    = taint.value.key
      value  = taint.value.value
      effect = "NO_SCHEDULE"
    }
  }

  launch_template {
    id      = aws_launch_template.this[each.value.pool].id
    version = aws_launch_template.this[each.value.pool].latest_version
  }

  # Any one zone may have to hold all runners. The operator limits the total.
  scaling_config {
    min_size     = 0
    desired_size = 0
    max_size     = each.value.max_nodes
  }

  lifecycle {
    ignore_changes = [scaling_config[0].desired_size]
  }

  depends_on = [aws_eks_node_group.system]
}

# A node group's own tags do not reach its Auto Scaling group.
resource "aws_autoscaling_group_tag" "node_template" {
  for_each = merge([
    for group, tags in local.node_templates : { for key, value in tags : "${group}/${key}" => { group = group, key = key, value = value } }
  ]...)

  autoscaling_group_name = aws_eks_node_group.runners[each.value.group].resources[0].autoscaling_groups[0].name

  tag {
    key                 = "k8s.io/cluster-autoscaler/node-template/${each.value.key}"
    value               = each.value.value
    propagate_at_launch = false
  }
}
