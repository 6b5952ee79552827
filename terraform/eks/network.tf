locals {
  # A zone's letter picks its address ranges, so that adding a zone does not renumber the other zones.
  new_zones = { for zone in var.zones : zone => index(["a", "b", "c", "d", "e", "f", "g"], substr(zone, -1, 1)) if var.existing_cluster == null }

  subnet_ids = var.existing_cluster == null ? { for zone, subnet in aws_subnet.private : zone => subnet.id } : var.existing_cluster.subnet_ids
}

resource "aws_vpc" "this" {
  count = local.new_clusters

  cidr_block           = var.network_cidr
  enable_dns_hostnames = true
  tags                 = { Name = var.name }
}

resource "aws_subnet" "private" {
  for_each = local.new_zones

  vpc_id            = aws_vpc.this[0].id
  availability_zone = each.key
  cidr_block        = cidrsubnet(var.network_cidr, 3, each.value)
  tags              = { Name = "${var.name}-private-${each.key}", "kubernetes.io/role/internal-elb" = "1" }
}

# For the NAT gateway, and a load balancer if you add one for webhooks.
resource "aws_subnet" "public" {
  for_each = local.new_zones

  vpc_id            = aws_vpc.this[0].id
  availability_zone = each.key
  cidr_block        = cidrsubnet(var.network_cidr, 8, 248 + each.value)
  tags              = { Name = "${var.name}-public-${each.key}", "kubernetes.io/role/elb" = "1" }
}

resource "aws_internet_gateway" "this" {
  count = local.new_clusters

  vpc_id = aws_vpc.this[0].id
  tags   = { Name = var.name }
}

resource "aws_eip" "nat" {
  count = local.new_clusters

  domain = "vpc"
  tags   = { Name = var.name }
}

# One NAT gateway for all zones, because each gateway is billed by the hour.
resource "aws_nat_gateway" "this" {
  count = local.new_clusters

  allocation_id = aws_eip.nat[0].id
  subnet_id     = aws_subnet.public[var.zones[0]].id
  tags          = { Name = var.name }

  depends_on = [aws_route_table_association.public]
}

resource "aws_route_table" "public" {
  count = local.new_clusters

  vpc_id = aws_vpc.this[0].id
  tags   = { Name = "${var.name}-public" }

  route {
    cidr_block = "0.0.0.0/0"
    gateway_id = aws_internet_gateway.this[0].id
  }
}

resource "aws_route_table" "private" {
  count = local.new_clusters

  vpc_id = aws_vpc.this[0].id
  tags   = { Name = "${var.name}-private" }

  route {
    cidr_block     = "0.0.0.0/0"
    nat_gateway_id = aws_nat_gateway.this[0].id
  }
}

resource "aws_route_table_association" "public" {
  for_each = local.new_zones

  subnet_id      = aws_subnet.public[each.key].id
  route_table_id = aws_route_table.public[0].id
}

resource "aws_route_table_association" "private" {
  for_each = local.new_zones

  subnet_id      = aws_subnet.private[each.key].id
  route_table_id = aws_route_table.private[0].id
}

# Keeps ECR's layers and the cache bucket off the NAT gateway, which bills by the byte.
resource "aws_vpc_endpoint" "s3" {
  count = local.new_clusters

  vpc_id          = aws_vpc.this[0].id
  service_name    = "com.amazonaws.${data.aws_region.this.region}.s3"
  route_table_ids = [aws_route_table.private[0].id]
  tags            = { Name = var.name }
}
