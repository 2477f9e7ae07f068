variable "cluster_name" {
  description = "An EKS cluster in the provider's account and region."
  type        = string
  nullable    = false
}

variable "reconcile_role_arn" {
  description = "The output reconcile_role_arn of the stack module."
  type        = string
  nullable    = false
}

variable "external_id" {
  description = "Text of your choice, which Coracle must present to assume the role."
  type        = string
  nullable    = false
}

variable "namespaces" {
  description = "The namespaces that Coracle may manage. With null, it administers the whole cluster."
  type        = list(string)
  default     = null

  # The template reads no namespaces as the whole cluster, which a list that came out empty must not grant.
  validation {
    condition     = var.namespaces == null ? true : join("", var.namespaces) != ""
    error_message = "Name at least one namespace. To let Coracle administer the whole cluster, leave namespaces out."
  }
}

variable "permissions_boundary_arn" {
  description = "A managed policy to set as the role's permissions boundary."
  type        = string
  default     = ""
  nullable    = false
}

variable "name" {
  description = "The name of the CloudFormation stack. By default, it is coracle-access-CLUSTER."
  type        = string
  default     = null
}

variable "tags" {
  description = "Tags for the stack, which passes them on to the role and the access entry."
  type        = map(string)
  default     = {}
  nullable    = false
}
