# Two nodes on one ECS cluster. Endpoint and credentials come from the environment.
provider "aws" {}

variable "first_node" {
  type    = string
  default = "fargate.eu"
}

resource "aws_vpc" "this" {
  cidr_block = "10.0.0.0/16"
}

resource "aws_subnet" "this" {
  vpc_id     = aws_vpc.this.id
  cidr_block = "10.0.0.0/24"
}

resource "aws_security_group" "workers" {
  vpc_id = aws_vpc.this.id
}

locals {
  # moto has no Pod Identity.
  oidc_provider_arn = "arn:aws:iam::123456789012:oidc-provider/oidc.example.com/id/AB"
}

module "first" {
  source = "../../terraform"

  name                    = "prod"
  node_name               = var.first_node
  vpc_id                  = aws_vpc.this.id
  subnet_ids              = [aws_subnet.this.id]
  node_security_group_ids = [aws_security_group.workers.id]
  identity                = "irsa"
  oidc_provider_arn       = local.oidc_provider_arn
  allowed_task_roles      = ["shop=arn:aws:iam::123456789012:role/shop"]
  task_ingress            = { web = { port = 80, cidr = aws_vpc.this.cidr_block } }

  # The IDs are unknown at plan time.
  allow_among_tasks          = true
  allow_from_security_groups = { workers = aws_security_group.workers.id }
  allow_to_security_groups   = { workers = aws_security_group.workers.id }
}

module "second" {
  source = "../../terraform"

  name                    = "prod-arm"
  node_name               = "fargate.eu-arm"
  arch                    = "arm64"
  create_cluster          = false
  cluster_name            = module.first.cluster_name
  adopt_legacy_tasks      = true
  vpc_id                  = aws_vpc.this.id
  subnet_ids              = [aws_subnet.this.id]
  node_security_group_ids = [aws_security_group.workers.id]
  identity                = "irsa"
  oidc_provider_arn       = local.oidc_provider_arn

  allow_from_security_groups = { first = module.first.task_security_group_id }
  allow_to_security_groups   = { first = module.first.task_security_group_id }
}

output "first" {
  value = module.first
}

output "second" {
  value = module.second
}
