//! `coracle install`.

use std::fs;

use coracle_rig::{Moto, http_client, run};

use super::{
    BUCKET, Laptop,
    aws::Bucket,
    cloudformation::{ROLE, STACK},
    parameters, statuses,
};
use crate::assertions::{assert_contains, assert_failed, assert_names};

const INSTALL: &str = "install --cluster prod --yes";
/// The fake's API refuses every caller, so this is how a deployment that worked ends.
const DEPLOYED: &str = "the stack is installed, but a check of `doctor` fails";

#[test]
fn trouble_with_signing_in_is_reported_with_its_remedy() {
    let laptop = Laptop::new();
    let mut bare = laptop.command("install --cluster prod --parameter DriftIntervall=5m");
    bare.env_remove("AWS_REGION").env_remove("AWS_ACCESS_KEY_ID");
    assert_names(
        &laptop.refused(&mut bare),
        &[
            "export AWS_REGION=",
            "could not get AWS credentials",
            "did you mean `DriftInterval`?",
        ],
    );

    let config = laptop.artifacts.path().join("config");
    let profile = "[default]\nsso_session = work\nsso_account_id = 123456789012\nsso_role_name = admin\n\
                   [sso-session work]\nsso_region = us-east-1\n";
    fs::write(&config, format!("{profile}sso_start_url = {}\n", laptop.aws.url)).unwrap();
    let mut signed_out = laptop.command(INSTALL);
    signed_out
        .env_remove("AWS_ACCESS_KEY_ID")
        .env("AWS_CONFIG_FILE", config);
    assert_contains(&laptop.refused(&mut signed_out), "aws sso login");

    laptop.aws.account().is_session_expired = true;
    let report = laptop.refused(&mut laptop.command(INSTALL));
    assert_names(&report, &["token is expired", "aws sso login"]);
}

#[test]
fn every_failed_check_is_reported_at_once() {
    let laptop = Laptop::new();
    let mut account = laptop.aws.account();
    account.cluster["accessConfig"]["authenticationMode"] = "CONFIG_MAP".into();
    account.cluster["resourcesVpcConfig"]["publicAccessCidrs"][0] = "203.0.113.0/24".into();
    account.concurrency = 5;
    account.buckets.entry(BUCKET.into()).or_default().is_foreign = true;
    drop(account);
    let line = format!("{INSTALL} --parameter LogRetentionDays=2 --tag aws:team=shop");
    let report = laptop.refused(&mut laptop.command(&line));
    for check in [
        "parameters",
        "tags",
        "bucket",
        "authentication-mode",
        "network",
        "concurrency",
    ] {
        assert_eq!(statuses(&report, check), ["Failed"], "{check}: {report}");
    }
    assert_names(
        &report,
        &[
            "--name prod --access-config authenticationMode=API_AND_CONFIG_MAP --region us-east-1",
            "endpointPrivateAccess=true",
            "you lack the permission `ec2:DescribeSubnets`",
            "request-service-quota-increase",
            "--parameter ArtifactBucket=NAME",
        ],
    );

    let report = laptop.refused(&mut laptop.command("install --cluster prdo"));
    assert_names(&report, &["no EKS cluster `prdo`", "the region has prod"]);
    // A script's unset variable must not install a stack without its cluster.
    assert_eq!(laptop.run("install --cluster= --yes").code, 2);
}

#[test]
fn each_pattern_of_the_template_is_checked_before_any_change_set() {
    let laptop = Laptop::new();
    let declared = parameters();
    let declared = declared.as_object().unwrap().iter();
    let names: Vec<_> = declared
        .filter(|(_, parameter)| parameter.get("AllowedPattern").is_some())
        .map(|(name, _)| name)
        .collect();
    assert!(names.len() > 10, "{names:?}");
    let mut install = laptop.command("install --yes");
    for name in &names {
        install.arg("--parameter").arg(format!("{name}=@@"));
    }
    let report = laptop.refused(&mut install);
    assert_eq!(statuses(&report, "parameters"), vec!["Failed"; names.len()], "{report}");
}

/// Calls moto's EC2, and returns the first id in the answer that is in an element called `wanted`.
fn call_ec2(moto: &Moto, call: &str, wanted: &str) -> String {
    let scope =
        "AWS4-HMAC-SHA256 Credential=testing/20260101/us-east-1/ec2/aws4_request, SignedHeaders=host, Signature=0";
    let request = http_client().post(moto.url()).header("authorization", scope);
    let request = request.header("content-type", "application/x-www-form-urlencoded");
    let response = request.body(format!("Version=2016-11-15&Action={call}")).send();
    let text = response.unwrap().error_for_status().unwrap().text().unwrap();
    let (_, rest) = text.split_once(&format!("<{wanted}>")).unwrap();
    rest.split('<').next().unwrap().to_owned()
}

#[test]
fn a_private_endpoint_gets_flags_that_pass_the_check() {
    // Loading EC2 would stall the shared moto.
    let moto = Moto::start();
    let ec2 = |call: &str, wanted: &str| call_ec2(&moto, call, wanted);
    let vpc = ec2("CreateVpc&CidrBlock=10.0.0.0/16", "vpcId");
    let [public, first, second, isolated] = [(0, 'a'), (1, 'a'), (2, 'b'), (3, 'c')].map(|(block, zone)| {
        let call = format!("CreateSubnet&VpcId={vpc}&CidrBlock=10.0.{block}.0/24&AvailabilityZone=us-east-1{zone}");
        ec2(&call, "subnetId")
    });
    let internet = format!("GatewayId={}", ec2("CreateInternetGateway", "internetGatewayId"));
    let nat = ec2(&format!("CreateNatGateway&SubnetId={public}"), "natGatewayId");
    let nat = format!("NatGatewayId={nat}");
    for (subnet, target) in [(&public, &internet), (&first, &nat), (&second, &nat)] {
        let table = ec2(&format!("CreateRouteTable&VpcId={vpc}"), "routeTableId");
        let route = format!("CreateRoute&RouteTableId={table}&DestinationCidrBlock=0.0.0.0/0&{target}");
        ec2(&route, "return");
        let association = format!("AssociateRouteTable&RouteTableId={table}&SubnetId={subnet}");
        ec2(&association, "associationId");
    }
    let laptop = Laptop::new();
    laptop.aws.account().cluster["resourcesVpcConfig"] = serde_json::json!({
        "vpcId": vpc, "clusterSecurityGroupId": "sg-0e", "publicAccessCidrs": ["0.0.0.0/0"],
        "endpointPublicAccess": false, "endpointPrivateAccess": true,
    });
    let install = |flags: &str| {
        let mut command = laptop.command(format!("install --cluster prod --dry-run {flags}").trim_end());
        command.env("AWS_ENDPOINT_URL_EC2", moto.url());
        command
    };

    let flags = format!("--parameter SubnetIds={first},{second} --parameter SecurityGroupIds=sg-0e");
    assert_contains(&laptop.refused(&mut install("")), &flags);
    let bad = format!("--parameter SubnetIds={public},{isolated},subnet-00 --parameter SecurityGroupIds=sg-0e");
    assert_names(
        &laptop.refused(&mut install(&bad)),
        &[
            &format!("{public} is a public subnet"),
            &format!("{isolated} has no default route"),
            "no subnet subnet-00",
        ],
    );
    assert_eq!(
        statuses(&run(&mut install(&flags), "").success(), "network"),
        ["Passed"]
    );
    let ignored = run(&mut install("--ignore-check network"), "").success();
    assert_eq!(statuses(&ignored, "network"), ["Warning"]);
}

#[test]
fn a_check_without_its_permission_is_skipped_and_says_so() {
    let laptop = Laptop::new();
    laptop.aws.account().denied = vec!["eks", "lambda"];
    let report = laptop.run("install --cluster prod --dry-run").success();
    for check in [
        "cluster",
        "authentication-mode",
        "network",
        "access-entry",
        "concurrency",
    ] {
        assert_eq!(statuses(&report, check), ["Skipped"], "{check}: {report}");
    }
    assert_names(&report, &["`eks:DescribeCluster`", "`lambda:GetAccountSettings`"]);

    laptop.writes();
    laptop.aws.account().denied = vec!["cloudformation"];
    let report = laptop.refused(&mut laptop.command(INSTALL));
    assert_contains(&report, "you lack the permission `cloudformation:DescribeStacks`");
}

#[test]
fn a_dry_run_and_a_run_without_consent_leave_nothing_behind() {
    let laptop = Laptop::new();
    laptop.aws.account().access_entries = vec![ROLE.into()];
    let undone = ["CreateChangeSet", "DeleteChangeSet", "DeleteStack"];
    let report = laptop.run("install --cluster prod --dry-run").success();
    assert_eq!(statuses(&report, "Add"), ["ApiFunction"]);
    assert_eq!(statuses(&report, "access-entry"), ["Passed", "Warning"]);
    assert_eq!(laptop.writes(), undone);

    let unattended = laptop.run("install --cluster prod");
    assert_failed(&unattended, "nothing was changed: there is no terminal");
    assert_eq!(laptop.writes(), undone);
}

#[test]
fn artifacts_that_are_missing_or_damaged_are_refused() {
    let laptop = Laptop::new();
    fs::write(laptop.artifacts.path().join("sweep.zip"), "cut short").unwrap();
    assert_failed(&laptop.run(INSTALL), "sweep.zip does not have the SHA-256 checksum");
    fs::remove_file(laptop.artifacts.path().join("manifest.json")).unwrap();
    assert_failed(&laptop.run(INSTALL), "give `--artifacts`");
    assert_eq!(laptop.writes(), [""; 0]);
}

#[test]
fn a_failed_install_names_its_first_cause_and_can_be_repeated() {
    let laptop = Laptop::new();
    laptop.aws.account().cloudformation.failure = vec![
        ["ApiRole", "CREATE_FAILED", "not authorized to perform: iam:CreateRole"],
        ["Table", "CREATE_FAILED", "Resource creation cancelled"],
        [
            STACK,
            "ROLLBACK_IN_PROGRESS",
            "The following resource(s) failed to create",
        ],
        [STACK, "ROLLBACK_COMPLETE", ""],
    ];
    let failed = laptop.run(INSTALL);
    assert_failed(
        &failed,
        "error: the stack is ROLLBACK_COMPLETE, because of ApiRole: not authorized",
    );
    assert_contains(&failed.stderr, "PermissionsBoundaryArn");
    assert_eq!(
        laptop.writes(),
        [
            "CreateChangeSet",
            "CreateBucket",
            "PutObject",
            "PutObject",
            "ExecuteChangeSet"
        ]
    );
    let mut account = laptop.aws.account();
    let Bucket {
        blocks_public_access,
        objects,
        ..
    } = account.buckets.get_mut(BUCKET).unwrap();
    assert!(*blocks_public_access);
    // Only the object that no longer has its checksum is uploaded again.
    let damaged = objects.values_mut().next().unwrap();
    *damaged = vec![b'x'; damaged.len()].into();
    drop(account);

    assert_failed(&laptop.run(INSTALL), DEPLOYED);
    assert_eq!(
        laptop.writes(),
        ["DeleteStack", "CreateChangeSet", "PutObject", "ExecuteChangeSet"]
    );
    let report = laptop.refused(&mut laptop.command(INSTALL));
    assert_names(&report, &["already installed", "coracle upgrade --stack coracle"]);
}

#[test]
fn an_interrupted_install_is_waited_for_in_any_region() {
    let laptop = Laptop::new();
    let install = || run(laptop.command(INSTALL).env("AWS_REGION", "eu-west-1"), "");
    assert_failed(&install(), DEPLOYED);
    assert_contains(&laptop.writes().join(" "), "CreateBucket");

    let mut account = laptop.aws.account();
    account.cloudformation.stack().status = "CREATE_IN_PROGRESS";
    account.cloudformation.record(["Table", "CREATE_IN_PROGRESS", ""]);
    account.cloudformation.pending = vec![["Table", "CREATE_COMPLETE", ""], [STACK, "CREATE_COMPLETE", ""]];
    drop(account);
    let repeated = install();
    assert_failed(&repeated, DEPLOYED);
    assert_contains(&repeated.stderr, "CREATE_COMPLETE     Table");
    assert_eq!(laptop.writes(), [""; 0]);
}
