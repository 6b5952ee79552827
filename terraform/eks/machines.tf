data "aws_ec2_instance_type" "runners" {
  for_each = toset([for pool in var.pools : pool.machine_type])

  instance_type = each.key
}

data "aws_ec2_instance_type" "system" {
  instance_type = var.system_pool.machine_type
}

data "aws_ec2_instance_type_offerings" "this" {
  for_each = toset(concat([var.system_pool.machine_type], [for pool in var.pools : pool.machine_type]))

  location_type = "availability-zone"
  filter {
    name   = "instance-type"
    values = [each.key]
  }
}

module "machine" {
  source   = "./modules/machine"
  for_each = var.pools

  pool            = each.key
  machine         = data.aws_ec2_instance_type.runners[each.value.machine_type]
  offered_in      = data.aws_ec2_instance_type_offerings.this[each.value.machine_type].locations
  zones           = coalesce(each.value.zones, var.zones)
  usage_classes   = compact([each.value.spot ? "spot" : "", each.value.on_demand ? "on-demand" : ""])
  disk_size_gb    = each.value.disk_size_gb
  local_ssd       = each.value.local_ssd
  image_streaming = each.value.image_streaming
}

module "system_machine" {
  source = "./modules/machine"

  pool       = "system_pool"
  machine    = data.aws_ec2_instance_type.system
  offered_in = data.aws_ec2_instance_type_offerings.this[var.system_pool.machine_type].locations
  zones      = [var.zones[0]]
}

resource "aws_launch_template" "this" {
  for_each = merge(
    { system_pool = { disk_size_gb = 100, throughput = 125, user_data = null } },
    {
      for name, pool in var.pools : name => {
        disk_size_gb = pool.disk_size_gb
        throughput   = pool.image_streaming && !pool.local_ssd ? 600 : 250
        user_data    = module.machine[name].user_data
      }
    },
  )

  name_prefix = "${var.name}-${each.key}-"
  user_data   = each.value.user_data

  # With a limit of one hop, pods cannot use the metadata service. Without a launch template, EKS would allow two.
  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  block_device_mappings {
    device_name = "/dev/xvda"
    ebs {
      volume_type           = "gp3"
      volume_size           = each.value.disk_size_gb
      throughput            = each.value.throughput
      encrypted             = true
      delete_on_termination = true
    }
  }

  dynamic "tag_specifications" {
    for_each = ["instance", "volume"]
    content {
      resource_type = tag_specifications.value
      tags          = { Name = "${var.name}-${each.key}", warmforge = var.name }
    }
  }
}
