# A node becomes ready only once the CNI and kube-proxy exist.
resource "aws_eks_addon" "vpc_cni" {
  count = local.new_clusters

  cluster_name             = local.cluster.name
  addon_name               = "vpc-cni"
  service_account_role_arn = aws_iam_role.workload["cni"].arn
  configuration_values     = jsonencode({ enableNetworkPolicy = "true" })

  depends_on = [aws_iam_role_policy_attachment.workload]
}

resource "aws_eks_addon" "kube_proxy" {
  count = local.new_clusters

  cluster_name = local.cluster.name
  addon_name   = "kube-proxy"
}

resource "aws_eks_addon" "coredns" {
  count = local.new_clusters

  cluster_name = local.cluster.name
  addon_name   = "coredns"

  depends_on = [aws_eks_node_group.system]
}

resource "aws_eks_addon" "ebs_csi_driver" {
  count = local.adds.ebs-csi-driver ? 1 : 0

  cluster_name             = local.cluster.name
  addon_name               = "aws-ebs-csi-driver"
  service_account_role_arn = aws_iam_role.workload["ebs-csi-driver"].arn

  depends_on = [aws_eks_node_group.system, aws_eks_addon.coredns, aws_iam_role_policy_attachment.workload]
}

resource "helm_release" "autoscaler" {
  count = local.adds.autoscaler ? 1 : 0

  name       = "cluster-autoscaler"
  namespace  = "kube-system"
  repository = "https://kubernetes.github.io/autoscaler"
  chart      = "cluster-autoscaler"
  version    = "9.59.0"

  values = [yamlencode({
    autoDiscovery = { clusterName = local.cluster.name }
    awsRegion     = data.aws_region.this.region
    # Each release of the autoscaler is made for one version of Kubernetes.
    image        = { tag = "v${local.cluster.version}.0" }
    nodeSelector = module.values.system_labels
    rbac         = { serviceAccount = { name = local.workloads.autoscaler.account, annotations = local.annotations.autoscaler } }
    resources    = { requests = { cpu = "100m", memory = "300Mi" } }
    extraArgs    = { balance-similar-node-groups = true, v = 2 }
  })]

  depends_on = [aws_eks_node_group.system, aws_eks_addon.coredns, aws_iam_role_policy.autoscaler]
}

# The NVIDIA node image has the driver, but not the device plugin.
resource "helm_release" "device_plugin" {
  count = local.adds.device-plugin && anytrue([for machine in module.machine : machine.node.gpus > 0]) ? 1 : 0

  name       = "nvidia-device-plugin"
  namespace  = "kube-system"
  repository = "https://nvidia.github.io/k8s-device-plugin"
  chart      = "nvidia-device-plugin"
  version    = "0.18.2"

  values = [yamlencode({
    tolerations = [module.values.runner_taint, { key = "nvidia.com/gpu", operator = "Exists", effect = "NoSchedule" }]
  })]

  depends_on = [aws_eks_node_group.system]
}
