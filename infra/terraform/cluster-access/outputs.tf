output "role_arn" {
  description = "The role that Coracle assumes to reach the cluster."
  value       = aws_cloudformation_stack.this.outputs["RoleArn"]
}

output "add_command" {
  description = "The command that registers the cluster with Coracle."
  value       = aws_cloudformation_stack.this.outputs["AddCommand"]
}
