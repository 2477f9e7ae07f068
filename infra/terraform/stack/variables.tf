variable "name" {
  description = "The name of the CloudFormation stack."
  type        = string
  default     = "coracle"
  nullable    = false

  validation {
    condition     = can(regex("^[A-Za-z][A-Za-z0-9-]{0,127}$", var.name))
    error_message = "A stack's name starts with a letter, and has at most 128 letters, digits and hyphens."
  }
}

variable "parameters" {
  description = "The stack's parameters, such as ClusterName. One that is left out, or null, has its default."
  type        = map(string)
  default     = {}
  nullable    = false
}

variable "tags" {
  description = "Tags for the stack, which passes them on to its resources, and for the artifact bucket."
  type        = map(string)
  default     = {}
  nullable    = false
}

variable "artifacts" {
  description = "The stack/ folder of a release. By default, it is the one in the archive that holds this module."
  type        = string
  default     = null
}
