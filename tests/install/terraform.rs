//! The archive's Terraform modules, run by `tofu`.

use std::{fs, os::unix::fs::symlink, path::Path};

use coracle_rig::{Eks, MiniStack, Output, Release, run, scratch_dir, tool};
use serde_json::{Value, json};
use tempfile::TempDir;

const CONFIGURATION: &str = r#"
provider "aws" {
  # S3's usual addresses start with the bucket's name or the account's id, and no such name resolves here.
  s3_use_path_style           = true
  skip_credentials_validation = true
  skip_requesting_account_id  = true
}

variable "parameters" {
  type = map(string)
}

module "coracle" {
  source     = "./release/terraform/stack"
  parameters = var.parameters
  tags       = { team = "shop" }
}

resource "aws_iam_user_policy_attachment" "viewer" {
  user       = "admin"
  policy_arn = module.coracle.viewer_policy_arn
}

module "staging" {
  source             = "./release/terraform/cluster-access"
  cluster_name       = "staging"
  reconcile_role_arn = module.coracle.reconcile_role_arn
  external_id        = "team-shop"
  namespaces         = ["shop", "cart"]
}
"#;

/// A user's folder, with the configuration above and the unpacked archive.
struct Project<'a> {
    aws: &'a MiniStack,
    dir: TempDir,
}

impl<'a> Project<'a> {
    fn init(aws: &'a MiniStack) -> Self {
        let dir = scratch_dir("terraform");
        fs::write(dir.path().join("main.tf"), CONFIGURATION).unwrap();
        symlink(Release::shared().root(), dir.path().join("release")).unwrap();
        link_provider(&dir.path().join("mirror"));
        let project = Self { aws, dir };
        project.tofu("init -plugin-dir=mirror").success();
        project
    }

    fn set_parameters(&self, parameters: &Value) {
        let variables = json!({"parameters": parameters}).to_string();
        fs::write(self.dir.path().join("terraform.tfvars.json"), variables).unwrap();
    }

    fn tofu(&self, line: &str) -> Output {
        let mut tofu = self.aws.client(tool("tofu"));
        tofu.current_dir(&self.dir).env("HOME", self.dir.path());
        run(tofu.args(line.split(' ')).args(["-no-color", "-input=false"]), "")
    }
}

/// conda-forge files the provider under Terraform's registry, and `tofu` looks under its own.
fn link_provider(mirror: &Path) {
    let entries = |dir: &Path| fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let bin = tool("tofu").canonicalize().unwrap().parent().unwrap().to_owned();
    let installed = bin.with_file_name("plugins/registry.terraform.io");
    for version in entries(&installed.join("hashicorp/aws")) {
        for platform in entries(&version) {
            let link = mirror
                .join("registry.opentofu.org")
                .join(platform.strip_prefix(&installed).unwrap());
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            symlink(&platform, link).unwrap();
        }
    }
}

/// One test, since each run of the provider takes seconds.
#[test]
#[ignore = "needs `make test-install`"]
fn the_modules_install_change_and_destroy_a_stack_and_keep_its_data() {
    let aws = MiniStack::start();
    aws.create_cluster("staging", "API");
    let (project, stack) = (Project::init(&aws), aws.stack("coracle"));
    let access = aws.stack("coracle-access-staging");

    project.set_parameters(&json!({"ClusterName": Eks::NAME}));
    project.tofu("apply -auto-approve").success();
    let (outputs, sealing_key) = (stack.outputs(), stack.secret("SealingSecretArn"));
    assert_eq!(stack.tags()["team"], "shop");
    assert_eq!(stack.api("/applications", None)["items"], json!([]));
    let bucket = json!({"Bucket": stack.parameters()["ArtifactBucket"]});
    let block = aws.aws("s3", "get_public_access_block", &bucket);
    assert_eq!(block["PublicAccessBlockConfiguration"]["RestrictPublicBuckets"], true);
    assert_eq!(access.parameters()["ReconcileRoleArn"], outputs["ReconcileRoleArn"]);
    let entry = json!({"clusterName": "staging", "principalArn": access.outputs()["RoleArn"]});
    let policies = aws.aws("eks", "list_associated_access_policies", &entry);
    assert_eq!(
        policies["associatedAccessPolicies"][0]["accessScope"],
        json!({"type": "namespace", "namespaces": ["shop", "cart"]})
    );
    // With this flag, a plan that has changes ends with 2.
    project.tofu("plan -detailed-exitcode").success();

    project.set_parameters(&json!({"ExistingTable": "another", "DriftIntreval": "5m"}));
    let refusal = project.tofu("plan");
    let words = refusal.stderr.replace('\n', " ");
    for part in ["no parameter DriftIntreval", r#"ExistingTable from "" to "another""#] {
        assert!(refusal.code == 1 && words.contains(part), "{refusal}");
    }

    project.set_parameters(&json!({"ClusterName": Eks::NAME, "DriftInterval": "5m"}));
    // Only the stack changes. The policy stays attached, and the cluster's access stays as it is.
    let update = project.tofu("apply -auto-approve").success();
    assert!(update.contains("0 added, 1 changed, 0 destroyed"), "{update}");
    assert_eq!(stack.parameters()["DriftInterval"], "5m");
    assert_eq!(stack.outputs(), outputs);

    project.tofu("destroy -auto-approve").success();
    assert!(stack.describe().is_none() && access.describe().is_none());
    assert!(aws.try_aws("s3", "head_bucket", &bucket).is_err());
    aws.aws(
        "dynamodb",
        "describe_table",
        &json!({"TableName": outputs["TableName"]}),
    );
    let secret = json!({"SecretId": outputs["SealingSecretArn"]});
    let kept = aws.aws("secretsmanager", "get_secret_value", &secret);
    assert_eq!(kept["SecretString"], sealing_key);
}
