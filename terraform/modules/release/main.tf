# What both clouds put into the cluster. Each resource depends on the one before, so they are destroyed in reverse order.

locals {
  own_chart = "${path.module}/../../../charts/warmforge"
}

resource "kubernetes_storage_class_v1" "cache" {
  for_each = var.storage_classes

  metadata {
    name = each.key
  }
  storage_provisioner    = each.value.provisioner
  parameters             = each.value.parameters
  volume_binding_mode    = "WaitForFirstConsumer"
  reclaim_policy         = "Delete"
  allow_volume_expansion = true
}

# The CSI driver deletes a disk only after its claim has gone, and nothing here can watch that. Were the driver removed
# first, the disk would stay and be billed.
resource "terraform_data" "time_to_delete_disks" {
  provisioner "local-exec" {
    when       = destroy
    command    = "sleep 120"
    on_failure = continue
  }

  depends_on = [kubernetes_storage_class_v1.cache]
}

# Destroying the namespace waits until every claim in it has gone.
resource "kubernetes_namespace_v1" "this" {
  metadata {
    name   = var.namespace
    labels = { "pod-security.kubernetes.io/enforce" = var.release.pod_security }
  }

  timeouts {
    delete = "15m"
  }

  depends_on = [terraform_data.time_to_delete_disks]
}

resource "helm_release" "warmforge" {
  name      = var.release.name
  namespace = kubernetes_namespace_v1.this.metadata[0].name
  chart     = try(var.chart.source, local.own_chart)
  version   = try(var.chart.version, null)
  values    = var.release.values
  timeout   = 900

  # The provider does not notice that a chart in a folder has changed.
  description = var.chart != null ? null : "Chart ${sha1(join("", [for file in fileset(local.own_chart, "**") : filesha1("${local.own_chart}/${file}")]))}"
}
