# A plan that updates the stack takes all its outputs for unknown. It would then replace whatever attaches these
# policies or admits this role, and callers would lose their access during the update. No update changes these ARNs.
resource "terraform_data" "arns" {
  input = {
    for name in ["AdministratorPolicyArn", "DeployerPolicyArn", "ReconcileRoleArn", "ViewerPolicyArn"] :
    name => aws_cloudformation_stack.this.outputs[name]
  }
  triggers_replace = aws_cloudformation_stack.this.id

  lifecycle {
    ignore_changes = [input]
  }
}

output "outputs" {
  description = "Every output of the stack, by its name in CloudFormation."
  value       = aws_cloudformation_stack.this.outputs
}

output "server_url" {
  description = "The address of the API, for CORACLE_SERVER."
  value       = aws_cloudformation_stack.this.outputs["ServerUrl"]
}

output "webhook_url" {
  description = "The address for your Git provider's webhooks."
  value       = aws_cloudformation_stack.this.outputs["WebhookUrl"]
}

output "webhook_secret_arn" {
  description = "The secret that those webhooks must carry."
  value       = aws_cloudformation_stack.this.outputs["WebhookSecretArn"]
}

output "reconcile_role_arn" {
  description = "The role to admit to each further cluster."
  value       = terraform_data.arns.output.ReconcileRoleArn
}

output "viewer_policy_arn" {
  description = "The IAM policy for those who read."
  value       = terraform_data.arns.output.ViewerPolicyArn
}

output "deployer_policy_arn" {
  description = "The IAM policy for those who also sync."
  value       = terraform_data.arns.output.DeployerPolicyArn
}

output "administrator_policy_arn" {
  description = "The IAM policy for those who also change definitions."
  value       = terraform_data.arns.output.AdministratorPolicyArn
}

output "table_name" {
  description = "The table, which stays when the stack is destroyed."
  value       = aws_cloudformation_stack.this.outputs["TableName"]
}

output "sealing_secret_arn" {
  description = "The sealing secret, which stays with the table."
  value       = aws_cloudformation_stack.this.outputs["SealingSecretArn"]
}
