//! Checks that `reconcile` can reach the cluster and the internet, and proposes subnets when it needs some.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use coracle_protocol::inspect::Check;

use super::{CallError, Target, cluster::Cluster, parameters::Parameters, preflight::Preflight, target::shell_word};
use crate::util::json::words;

/// All of IPv4, as a route's destination or in a cluster's `publicAccessCidrs`.
pub const ANYWHERE: &str = "0.0.0.0/0";

/// Who can reach a cluster's API server.
#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    pub is_public: bool,
    pub is_private: bool,
    pub public_cidrs: Vec<String>,
    pub vpc: String,
    /// The group that EKS made for the cluster. It admits its own members.
    pub security_group: String,
}

#[derive(Clone, Debug)]
pub struct Subnet {
    pub id: String,
    pub vpc: String,
    pub zone: String,
    pub free_addresses: u32,
}

#[derive(Clone, Debug)]
pub struct RouteTable {
    pub vpc: String,
    pub is_main: bool,
    pub subnets: Vec<String>,
    /// The id of the target of its active route to [`ANYWHERE`].
    pub default_target: Option<String>,
}

/// Some subnets, and the route tables of their VPCs.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub subnets: Vec<Subnet>,
    pub route_tables: Vec<RouteTable>,
}

/// How a subnet reaches the internet, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Egress {
    NatGateway,
    TransitGateway,
    /// A NAT instance, a firewall or a VPN, which may well work.
    Other,
    /// A function has no public address, so it cannot use one.
    InternetGateway,
    Isolated,
}

impl Endpoint {
    fn is_open(&self) -> bool {
        self.is_public && (self.public_cidrs.is_empty() || self.public_cidrs.iter().any(|cidr| cidr == ANYWHERE))
    }
}

impl Layout {
    fn egress(&self, subnet: &Subnet) -> Egress {
        let tables = || self.route_tables.iter().filter(|table| table.vpc == subnet.vpc);
        let own = tables().find(|table| table.subnets.contains(&subnet.id));
        let table = own.or_else(|| tables().find(|table| table.is_main));
        match table.and_then(|table| table.default_target.as_deref()) {
            Some(target) if target.starts_with("nat-") => Egress::NatGateway,
            Some(target) if target.starts_with("tgw-") => Egress::TransitGateway,
            Some(target) if target.starts_with("igw-") => Egress::InternetGateway,
            Some(_) => Egress::Other,
            None => Egress::Isolated,
        }
    }

    /// Chooses one subnet in each Availability Zone: one behind a NAT gateway if possible, and then the emptiest.
    fn propose(&self, region: &str) -> Vec<&str> {
        // Lambda does not run in Local Zones, whose names are longer.
        let is_regular = |zone: &str| zone.strip_prefix(region).is_some_and(|letter| letter.len() == 1);
        let mut usable: Vec<_> = self
            .subnets
            .iter()
            .filter(|subnet| is_regular(&subnet.zone) && subnet.free_addresses > 0)
            .filter(|subnet| self.egress(subnet) <= Egress::TransitGateway)
            .collect();
        usable.sort_by_key(|subnet| (self.egress(subnet), Reverse(subnet.free_addresses)));
        let mut by_zone = BTreeMap::new();
        for subnet in usable {
            by_zone.entry(subnet.zone.as_str()).or_insert(subnet.id.as_str());
        }
        by_zone.into_values().collect()
    }
}

fn list<'a>(parameters: &'a Parameters, name: &str) -> Vec<&'a str> {
    words(Some(parameters.value(name))).collect()
}

/// Returns the name and the values of the EC2 filter for the subnets that [`check`] must see, if it needs any.
pub fn filter<'a>(cluster: Option<&'a Cluster>, parameters: &'a Parameters) -> Option<(&'static str, Vec<&'a str>)> {
    let given = list(parameters, "SubnetIds");
    if given.is_empty() {
        let endpoint = &cluster?.endpoint;
        (!endpoint.is_open()).then(|| ("vpc-id", vec![endpoint.vpc.as_str()]))
    } else {
        Some(("subnet-id", given))
    }
}

/// `cluster` is the default cluster, if there is one and it could be read.
pub fn check(
    target: &Target,
    cluster: Option<&Cluster>,
    parameters: &Parameters,
    layout: &Result<Layout, CallError>,
) -> Vec<Check> {
    let subnets = list(parameters, "SubnetIds");
    if subnets.is_empty() != list(parameters, "SecurityGroupIds").is_empty() {
        let own = cluster.map(|cluster| format!("; the cluster's own group is {}", cluster.endpoint.security_group));
        return vec![Preflight::Network.failed(
            "only one of `SubnetIds` and `SecurityGroupIds` is set",
            format!("give both, or neither{}", own.unwrap_or_default()),
        )];
    }
    if subnets.is_empty() {
        return vec![outside_vpc(target, cluster, parameters, layout)];
    }
    let layout = match layout {
        Ok(layout) => layout,
        Err(error) => return vec![Preflight::Network.unread(error)],
    };
    let mut checks = check_subnets(&subnets, parameters, layout);
    checks.extend(cluster.and_then(|cluster| check_path(target, cluster, parameters, layout)));
    if checks.is_empty() {
        checks.push(Preflight::Network.passed("the subnets exist, in several zones, and have a way out"));
    }
    checks
}

fn outside_vpc(
    target: &Target,
    cluster: Option<&Cluster>,
    parameters: &Parameters,
    layout: &Result<Layout, CallError>,
) -> Check {
    let Some(cluster) = cluster else {
        return Preflight::Network.skipped("there is no cluster to check");
    };
    let Endpoint {
        vpc, security_group, ..
    } = &cluster.endpoint;
    if cluster.endpoint.is_open() {
        return Preflight::Network.passed("the cluster's endpoint is public");
    }
    let message = if cluster.endpoint.is_public {
        let cidrs = cluster.endpoint.public_cidrs.join(", ");
        format!("the cluster's endpoint admits only {cidrs}, and a function outside a VPC has no fixed address")
    } else {
        "the cluster's endpoint is private, and the functions are outside its VPC".to_owned()
    };
    if !parameters.value("ProxyUrl").is_empty() {
        return Preflight::Network.warning(message, "make sure that the proxy can reach the endpoint");
    }
    let proposed = layout.as_ref().map(|layout| layout.propose(&target.region));
    let (advice, subnets) = match proposed {
        Ok(subnets) if subnets.is_empty() => (
            format!("no subnet of {vpc} routes to a NAT or transit gateway; make some that do, and add"),
            "ID,ID".to_owned(),
        ),
        Ok(subnets) => (
            "run in these subnets, which route to a NAT or transit gateway, by adding".to_owned(),
            subnets.join(","),
        ),
        Err(error) => (
            format!(
                "no subnets can be proposed, because {error}\n\
                 choose subnets of {vpc} that route to a NAT gateway, and add"
            ),
            "ID,ID".to_owned(),
        ),
    };
    let first = if cluster.endpoint.is_private {
        String::new()
    } else {
        format!("{}\nthen ", enable_private_access(target, cluster))
    };
    let flags = format!("--parameter SubnetIds={subnets} --parameter SecurityGroupIds={security_group}");
    Preflight::Network.failed(message, format!("{first}{advice}:\n  {flags}"))
}

fn enable_private_access(target: &Target, cluster: &Cluster) -> String {
    // The list is repeated, so that the command cannot widen who may reach the public endpoint.
    let update = target.aws(&format!(
        "eks update-cluster-config --name {} --resources-vpc-config \
         endpointPrivateAccess=true,endpointPublicAccess=true,publicAccessCidrs={}",
        shell_word(&cluster.name),
        cluster.endpoint.public_cidrs.join(",")
    ));
    format!("turn on the private endpoint too:\n  {update}")
}

fn check_subnets(ids: &[&str], parameters: &Parameters, layout: &Layout) -> Vec<Check> {
    let needs_route = parameters.value("ProxyUrl").is_empty();
    let choose = "choose subnets whose route to 0.0.0.0/0 goes to a NAT or transit gateway";
    let check = |id: &&str| {
        let Some(subnet) = layout.subnets.iter().find(|subnet| subnet.id == *id) else {
            let message = format!("there is no subnet {id} in this account and region");
            return Some(Preflight::Network.failed(message, "correct `SubnetIds`"));
        };
        let problem = match layout.egress(subnet) {
            Egress::InternetGateway => "is a public subnet, and a function has no public address",
            Egress::Isolated => "has no default route",
            _ => return None,
        };
        needs_route.then(|| Preflight::Network.failed(format!("{id} {problem}, so it cannot reach Git or AWS"), choose))
    };
    let mut checks: Vec<_> = ids.iter().filter_map(check).collect();
    let vpcs: BTreeSet<_> = layout.subnets.iter().map(|subnet| &subnet.vpc).collect();
    let zones: BTreeSet<_> = layout.subnets.iter().map(|subnet| &subnet.zone).collect();
    if vpcs.len() > 1 {
        checks.push(Preflight::Network.failed("the subnets are in several VPCs", "choose subnets of one VPC"));
    } else if zones.len() == 1 && checks.is_empty() {
        checks.push(Preflight::Network.warning(
            "the subnets are in one zone, so nothing is deployed while that zone is down",
            "add a subnet of another zone to `SubnetIds`",
        ));
    }
    checks
}

/// Warns of what the route tables cannot show about the way from the subnets to the cluster.
fn check_path(target: &Target, cluster: &Cluster, parameters: &Parameters, layout: &Layout) -> Option<Check> {
    let endpoint = &cluster.endpoint;
    let is_same_vpc = layout.subnets.first()?.vpc == endpoint.vpc;
    let groups = list(parameters, "SecurityGroupIds");
    // Inside the VPC the endpoint's name resolves to its private addresses, even if it is public too.
    if is_same_vpc && endpoint.is_private {
        let own = endpoint.security_group.as_str();
        let authorize = target.aws(&format!(
            "ec2 authorize-security-group-ingress --group-id {own} --protocol tcp --port 443 --source-group {}",
            shell_word(groups.first()?)
        ));
        (!groups.contains(&own)).then(|| {
            Preflight::Network.warning(
                format!("`SecurityGroupIds` lacks the cluster's group {own}, and that group's rules were not checked"),
                format!("add that group to the list, or make sure that it admits yours:\n  {authorize}"),
            )
        })
    } else if endpoint.is_open() {
        None
    } else if is_same_vpc {
        Some(Preflight::Network.warning(
            format!(
                "the cluster's endpoint admits only {}",
                endpoint.public_cidrs.join(", ")
            ),
            format!(
                "make sure that the NAT gateway's address is among those, or {}",
                enable_private_access(target, cluster)
            ),
        ))
    } else {
        Some(Preflight::Network.warning(
            format!(
                "the subnets are outside the cluster's VPC {}, and the way there was not checked",
                endpoint.vpc
            ),
            "make sure that the subnets have a route to the endpoint, and that it admits them on port 443",
        ))
    }
}

#[cfg(test)]
mod tests;
