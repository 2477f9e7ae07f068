use coracle_protocol::inspect::CheckStatus::{Failed, Passed, Skipped, Warning};

use super::*;
use crate::stack::fixtures::{assert_check, denied, merged, target};

const OFFICE: &str = "203.0.113.0/24";

/// `cidr` is who may reach the public endpoint, if there is one.
fn cluster(cidr: Option<&str>, is_private: bool) -> Cluster {
    Cluster {
        name: "prod".into(),
        endpoint: Endpoint {
            is_public: cidr.is_some(),
            is_private,
            // EKS reports the default list for a private endpoint too.
            public_cidrs: vec![cidr.unwrap_or(ANYWHERE).to_owned()],
            vpc: "vpc-1".into(),
            security_group: "sg-eks".into(),
        },
        ..Cluster::default()
    }
}

/// Each subnet has an id, a zone's suffix, free addresses, and a default route's target. The target `main` leaves the
/// subnet to the main table, which has a NAT gateway.
fn layout(subnets: &[(&str, &str, u32, &str)]) -> Layout {
    let table = |is_main, subnet: &str, target: &str| RouteTable {
        vpc: "vpc-1".into(),
        is_main,
        subnets: vec![subnet.to_owned()],
        default_target: (!target.is_empty()).then(|| target.to_owned()),
    };
    let mut layout = Layout::default();
    layout.route_tables.push(table(true, "", "nat-main"));
    for &(id, zone, free_addresses, target) in subnets {
        layout.subnets.push(Subnet {
            id: id.into(),
            vpc: "vpc-1".into(),
            zone: format!("eu-west-1{zone}"),
            free_addresses,
        });
        if target != "main" {
            layout.route_tables.push(table(false, id, target));
        }
    }
    layout
}

fn two_zones() -> Layout {
    layout(&[("a", "a", 9, "nat-1"), ("b", "b", 9, "eni-1")])
}

#[track_caller]
fn only(cluster: &Cluster, given: &[(&str, &str)], layout: &Result<Layout, CallError>) -> Check {
    let mut checks = check(&target(), Some(cluster), &merged(&[], given), layout);
    assert_eq!(checks.len(), 1, "{checks:?}");
    checks.remove(0)
}

#[test]
fn an_open_endpoint_needs_no_look_at_the_vpc() {
    let open = cluster(Some(ANYWHERE), true);
    assert_eq!(filter(Some(&open), &merged(&[], &[])), None);
    assert_check(&only(&open, &[], &Ok(Layout::default())), Passed, "public");
    assert_eq!(
        filter(Some(&cluster(None, true)), &merged(&[], &[])),
        Some(("vpc-id", vec!["vpc-1"]))
    );
}

#[test]
fn the_best_subnet_of_each_zone_is_proposed() {
    let vpc = layout(&[
        ("a-public", "a", 900, "igw-1"),
        ("a-transit", "a", 800, "tgw-1"),
        ("a-small", "a", 5, "nat-1"),
        ("a-large", "a", 50, "main"),
        ("b-full", "b", 0, "nat-1"),
        ("b-transit", "b", 9, "tgw-1"),
        ("c-isolated", "c", 9, ""),
        ("c-firewall", "c", 9, "vpce-1"),
        ("local", "-dub-1a", 9, "nat-1"),
    ]);
    assert_check(
        &only(&cluster(None, true), &[], &Ok(vpc)),
        Failed,
        "--parameter SubnetIds=a-large,b-transit --parameter SecurityGroupIds=sg-eks",
    );
}

#[test]
fn a_private_endpoint_fails_even_if_nothing_can_be_proposed() {
    let private = cluster(None, true);
    let public_only = layout(&[("a", "a", 9, "igw-1")]);
    assert_check(&only(&private, &[], &Ok(public_only)), Failed, "no subnet of vpc-1");
    let unread = Err(denied("ec2:DescribeSubnets"));
    assert_check(&only(&private, &[], &unread), Failed, "`ec2:DescribeSubnets`");
    assert_check(&only(&private, &[("ProxyUrl", "http://p")], &unread), Warning, "proxy");
}

#[test]
fn a_restricted_endpoint_gets_private_access_and_keeps_its_list() {
    let check = only(&cluster(Some(OFFICE), false), &[], &Ok(two_zones()));
    assert_check(&check, Failed, &format!("publicAccessCidrs={OFFICE} --region"));
    assert_check(&check, Failed, "SubnetIds=a ");
    let both = only(&cluster(Some(OFFICE), true), &[], &Ok(two_zones()));
    assert!(!both.remedy.contains("update-cluster-config"), "{both:?}");
}

#[test]
fn given_subnets_must_exist_and_have_a_way_out() {
    let private = cluster(None, true);
    let given = [("SubnetIds", "a,b"), ("SecurityGroupIds", "sg-eks")];
    let with = |second| Ok(layout(&[("a", "a", 9, "nat-1"), second]));
    assert_check(&only(&private, &given, &Ok(two_zones())), Passed, "several zones");
    assert_check(
        &only(&private, &given, &with(("b", "b", 9, "igw-1"))),
        Failed,
        "b is a public subnet",
    );
    assert_check(
        &only(&private, &given, &with(("b", "b", 9, ""))),
        Failed,
        "b has no default route",
    );
    assert_check(
        &only(&private, &given, &with(("b", "a", 9, "main"))),
        Warning,
        "one zone",
    );
    assert_check(
        &only(&private, &given, &Ok(layout(&[("a", "a", 9, "main")]))),
        Failed,
        "no subnet b",
    );
    assert_check(&only(&private, &given, &Err(denied("ec2:X"))), Skipped, "not checked");
    assert_check(
        &only(&private, &given[..1], &Ok(two_zones())),
        Failed,
        "own group is sg-eks",
    );

    let proxied = [given[0], given[1], ("ProxyUrl", "http://p")];
    assert_eq!(only(&private, &proxied, &with(("b", "b", 9, ""))).status, Passed);
}

#[test]
fn what_the_route_tables_cannot_show_is_a_warning() {
    let given = [("SubnetIds", "a,b"), ("SecurityGroupIds", "sg-own")];
    let checked = |cluster: &Cluster| only(cluster, &given, &Ok(two_zones()));
    assert_check(
        &checked(&cluster(Some(ANYWHERE), true)),
        Warning,
        "--source-group sg-own",
    );
    assert_check(
        &checked(&cluster(Some(OFFICE), false)),
        Warning,
        "NAT gateway's address",
    );
    assert_eq!(checked(&cluster(Some(ANYWHERE), false)).status, Passed);
    let mut elsewhere = cluster(None, true);
    elsewhere.endpoint.vpc = "vpc-2".into();
    assert_check(&checked(&elsewhere), Warning, "outside the cluster's VPC vpc-2");
}
