# The traffic that a cluster's network allows among pods. A rule that names a group holds for IPv4 and IPv6.

locals {
  # Every port but the launcher's, which is for the node alone.
  pod_ports = {
    for name, ports in {
      "tcp low"  = { protocol = "tcp", from = 0, to = var.launcher_port - 1 }
      "tcp high" = { protocol = "tcp", from = var.launcher_port + 1, to = 65535 }
      "udp"      = { protocol = "udp", from = 0, to = 65535 }
    } : name => ports if ports.from <= ports.to
  }

  # These are keyed by name, since the IDs may be unknown until the apply.
  among_tasks = var.allow_among_tasks ? { "Among tasks" = aws_security_group.tasks.id } : {}
  callers     = merge(local.among_tasks, { for name, id in var.allow_from_security_groups : "From ${name}" => id })
  callees     = { for name, id in var.allow_to_security_groups : "Fargate tasks to ${name}" => id }

  flows = merge(
    { for name, id in local.callers : name => { from = id, to = aws_security_group.tasks.id } },
    { for name, id in local.callees : name => { from = aws_security_group.tasks.id, to = id } },
  )

  # A pod's own groups replace the tasks' group, so it needs to name that one too to keep these rules.
  allowed_security_groups = concat(var.allowed_security_groups, length(local.flows) > 0 ? [aws_security_group.tasks.id] : [])
}

resource "aws_vpc_security_group_ingress_rule" "traffic" {
  for_each = {
    for pair in setproduct(keys(local.flows), keys(local.pod_ports)) :
    join(", ", pair) => merge(local.flows[pair[0]], { ports = local.pod_ports[pair[1]] })
  }

  security_group_id            = each.value.to
  description                  = each.key
  referenced_security_group_id = each.value.from
  ip_protocol                  = each.value.ports.protocol
  from_port                    = each.value.ports.from
  to_port                      = each.value.ports.to
  tags                         = local.tags
}

# task_egress_cidrs may leave the VPC out, and by default has no IPv6 block.
resource "aws_vpc_security_group_egress_rule" "traffic" {
  for_each = merge(local.among_tasks, local.callees)

  security_group_id            = aws_security_group.tasks.id
  description                  = each.key
  referenced_security_group_id = each.value
  ip_protocol                  = "-1"
  tags                         = local.tags
}
