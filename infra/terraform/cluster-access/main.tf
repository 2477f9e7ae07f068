resource "aws_cloudformation_stack" "this" {
  # A cluster's name may have underscores, and a stack's may not.
  name          = coalesce(var.name, "coracle-access-${replace(var.cluster_name, "_", "-")}")
  template_body = file("${path.module}/cluster-access.yaml")
  capabilities  = ["CAPABILITY_IAM"]
  tags          = var.tags

  parameters = {
    ClusterName            = var.cluster_name
    ReconcileRoleArn       = var.reconcile_role_arn
    ExternalId             = var.external_id
    Namespaces             = var.namespaces == null ? "" : join(",", var.namespaces)
    PermissionsBoundaryArn = var.permissions_boundary_arn
  }
}
