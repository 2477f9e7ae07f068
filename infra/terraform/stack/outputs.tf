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
  value       = aws_cloudformation_stack.this.outputs["ReconcileRoleArn"]
}

output "viewer_policy_arn" {
  description = "The IAM policy for those who read."
  value       = aws_cloudformation_stack.this.outputs["ViewerPolicyArn"]
}

output "deployer_policy_arn" {
  description = "The IAM policy for those who also sync."
  value       = aws_cloudformation_stack.this.outputs["DeployerPolicyArn"]
}

output "administrator_policy_arn" {
  description = "The IAM policy for those who also change definitions."
  value       = aws_cloudformation_stack.this.outputs["AdministratorPolicyArn"]
}

output "table_name" {
  description = "The table, which stays when the stack is destroyed."
  value       = aws_cloudformation_stack.this.outputs["TableName"]
}

output "sealing_secret_arn" {
  description = "The sealing secret, which stays with the table."
  value       = aws_cloudformation_stack.this.outputs["SealingSecretArn"]
}
