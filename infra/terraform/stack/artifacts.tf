locals {
  artifacts = coalesce(var.artifacts, "${path.module}/../../stack")
  manifest  = jsondecode(file("${local.artifacts}/manifest.json"))
}

resource "aws_s3_bucket" "artifacts" {
  bucket_prefix = "coracle-artifacts-"
  # It holds only copies of a release's files.
  force_destroy = true
  tags          = var.tags
}

resource "aws_s3_bucket_public_access_block" "artifacts" {
  bucket                  = aws_s3_bucket.artifacts.id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_object" "code" {
  for_each = { for file in local.manifest.files : file.key => file }

  bucket = aws_s3_bucket_public_access_block.artifacts.bucket
  key    = each.key
  source = "${local.artifacts}/${each.value.name}"

  # An object takes at most 10 tags, and the provider may have more default ones.
  override_provider {
    default_tags {
      tags = {}
    }
  }

  lifecycle {
    # The earlier release's code stays until the stack is updated, since a rollback needs it.
    create_before_destroy = true
    # The key is the file's digest, so it does not matter where the archive was unpacked.
    ignore_changes = [source]

    precondition {
      condition     = filesha256("${local.artifacts}/${each.value.name}") == each.value.sha256
      error_message = "${local.artifacts}/${each.value.name} does not match manifest.json. Unpack the release archive again."
    }
  }
}
