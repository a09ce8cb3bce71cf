mock_provider "aws" {
  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }
  mock_data "aws_region" {
    defaults = { region = "eu-west-1" }
  }
  mock_data "aws_caller_identity" {
    defaults = { account_id = "111122223333" }
  }
  mock_data "aws_ecs_cluster" {
    defaults = { arn = "arn:aws:ecs:eu-west-1:111122223333:cluster/shared", status = "ACTIVE" }
  }
  mock_resource "aws_ecs_cluster" {
    defaults = { arn = "arn:aws:ecs:eu-west-1:111122223333:cluster/prod" }
  }
  mock_resource "aws_cloudwatch_event_rule" {
    defaults = { arn = "arn:aws:events:eu-west-1:111122223333:rule/prod" }
  }
  mock_resource "aws_sqs_queue" {
    defaults = { arn = "arn:aws:sqs:eu-west-1:111122223333:prod" }
  }
  mock_resource "aws_security_group" {
    defaults = { id = "sg-0f" }
  }
  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::111122223333:role/prod-node" }
  }
}

variables {
  name                    = "prod"
  node_name               = "fargate.eu"
  eks_cluster_name        = "eks"
  vpc_id                  = "vpc-0a"
  subnet_ids              = ["subnet-0a", "subnet-0b"]
  node_security_group_ids = ["sg-0a", "sg-0b"]
}

run "nothing_is_open_by_default" {
  assert {
    condition     = length(aws_vpc_security_group_ingress_rule.traffic) + length(aws_vpc_security_group_egress_rule.traffic) + length(output.chart_values.aws.allowedSecurityGroups) == 0
    error_message = "An upgrade must open nothing unasked."
  }
}

run "a_cluster_network" {
  variables {
    allow_among_tasks          = true
    allow_from_security_groups = { workers = "sg-0a", "load balancer" = "sg-01" }
    allow_to_security_groups   = { workers = "sg-0a" }
    allowed_security_groups    = ["shop=sg-05"]
    task_egress_cidrs          = []
  }

  assert {
    condition = toset([for rule in aws_vpc_security_group_ingress_rule.traffic : "${rule.referenced_security_group_id} to ${rule.security_group_id} ${rule.ip_protocol} ${rule.from_port}-${rule.to_port}"]) == toset([
      for pair in setproduct(["sg-0f to sg-0f", "sg-0a to sg-0f", "sg-01 to sg-0f", "sg-0f to sg-0a"], ["tcp 0-17249", "tcp 17251-65535", "udp 0-65535"]) : join(" ", pair)
    ])
    error_message = "Each flow must be open on every port but the launcher's, in its own direction only."
  }
  assert {
    condition     = toset([for rule in aws_vpc_security_group_egress_rule.traffic : "${rule.security_group_id} to ${rule.referenced_security_group_id}"]) == toset(["sg-0f to sg-0f", "sg-0f to sg-0a"])
    error_message = "Tasks must be able to call out, whatever task_egress_cidrs says."
  }
  assert {
    condition     = output.chart_values.aws.allowedSecurityGroups == tolist(["shop=sg-05", "sg-0f"])
    error_message = "A pod with groups of its own must be able to add the tasks' group."
  }
}

run "the_launcher_on_the_last_port" {
  variables {
    allow_among_tasks = true
    launcher_port     = 65535
  }

  assert {
    condition     = [for rule in aws_vpc_security_group_ingress_rule.traffic : "${rule.ip_protocol} ${rule.from_port}-${rule.to_port}"] == ["tcp 0-65534", "udp 0-65535"]
    error_message = "No range is left above the launcher's port."
  }
}

run "a_block_for_a_group_and_one_group_twice" {
  command = plan

  variables {
    allow_from_security_groups = { vpc = "10.0.0.0/16" }
    allow_to_security_groups   = { a = "sg-0a", b = "sg-0a" }
  }

  expect_failures = [var.allow_from_security_groups, var.allow_to_security_groups]
}

run "names_that_cannot_be_descriptions" {
  command = plan

  variables {
    allow_from_security_groups = { "Bob's" = "sg-0a" }
    allow_to_security_groups   = { "" = "sg-0a" }
  }

  expect_failures = [var.allow_from_security_groups, var.allow_to_security_groups]
}
