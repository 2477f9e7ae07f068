locals {
  template = file("${local.artifacts}/template.json")
  defaults = {
    for name, parameter in jsondecode(local.template).Parameters : name => try(tostring(parameter.Default), null)
    if name != "ArtifactBucket"
  }
  # Terraform compares only the parameters that it sends, so it sends the defaults too.
  parameters = { for name, default in local.defaults : name => lookup(var.parameters, name, null) == null ? default : var.parameters[name] }
  unknown    = setsubtract(keys(var.parameters), keys(local.defaults))

  # A change to any of these gives Coracle another table or sealing secret.
  storage = {
    name                     = var.name
    region                   = data.aws_region.current.region
    ExistingTable            = local.parameters.ExistingTable
    ExistingSealingSecretArn = local.parameters.ExistingSealingSecretArn
  }
  storage_changes = [
    for name, before in terraform_data.storage.input : "${name} from \"${before}\" to \"${local.storage[name]}\""
    if before != local.storage[name]
  ]
}

data "aws_region" "current" {}

# This keeps its first value until it is replaced, so that a plan can compare with it.
resource "terraform_data" "storage" {
  input = local.storage

  lifecycle {
    ignore_changes = [input]
  }
}

resource "aws_cloudformation_stack" "this" {
  name          = var.name
  template_body = local.template
  parameters    = merge(local.parameters, { ArtifactBucket = aws_s3_bucket.artifacts.id })
  capabilities  = ["CAPABILITY_AUTO_EXPAND", "CAPABILITY_IAM"]
  tags          = var.tags

  # Terraform updates a stack without a change set, so its plan cannot show what CloudFormation would replace.
  policy_body = jsonencode({
    Statement = [
      { Effect = "Allow", Principal = "*", Action = "Update:*", Resource = "*" },
      {
        Effect    = "Deny"
        Principal = "*"
        Action    = "Update:Replace"
        Resource  = "*"
        Condition = { StringEquals = { ResourceType = ["AWS::DynamoDB::Table", "AWS::SecretsManager::Secret"] } }
      },
    ]
  })

  # Lambda can take most of an hour to release a function's network interfaces.
  timeouts {
    update = "90m"
    delete = "90m"
  }

  depends_on = [aws_s3_object.code]

  lifecycle {
    precondition {
      condition     = length(local.unknown) == 0
      error_message = "Coracle ${local.manifest.version} takes no parameter ${join(" or ", local.unknown)} from this module. It takes ${join(", ", keys(local.defaults))}."
    }

    precondition {
      condition     = length(local.storage_changes) == 0
      error_message = "Changing ${join(" and ", local.storage_changes)} would give Coracle another table or sealing secret. If you mean to, apply with -replace=module.NAME.terraform_data.storage, where NAME is your name for this module."
    }
  }
}
