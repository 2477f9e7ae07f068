//! Reads subnets and route tables. EC2's SDK takes minutes to compile, so these two calls are made without it.

use std::collections::BTreeSet;

use anyhow::Result;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use aws_types::service_config::ServiceConfigKey;
use coracle_core::stack::{
    CallError,
    network::{ANYWHERE, Layout, RouteTable, Subnet},
};
use reqwest::{header::CONTENT_TYPE, redirect::Policy};
use roxmltree::{Document, Node};

use super::account::{ATTEMPT_LIMIT, Account};

const API_VERSION: &str = "2016-11-15";
const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
/// The fields of a route that can name its target.
const TARGETS: [&str; 7] = [
    "natGatewayId",
    "transitGatewayId",
    "gatewayId",
    "networkInterfaceId",
    "vpcPeeringConnectionId",
    "localGatewayId",
    "coreNetworkArn",
];

/// Reads the subnets that pass a filter, and the route tables of their VPCs.
pub(super) async fn layout(account: &Account, filter: &str, values: &[&str]) -> Result<Layout, CallError> {
    let subnets = describe(account, "ec2:DescribeSubnets", filter, values, read_subnets).await?;
    let vpcs: BTreeSet<_> = subnets.iter().map(|subnet| subnet.vpc.as_str()).collect();
    let vpcs: Vec<_> = vpcs.into_iter().collect();
    let route_tables = if vpcs.is_empty() {
        Vec::new()
    } else {
        describe(account, "ec2:DescribeRouteTables", "vpc-id", &vpcs, read_route_tables).await?
    };
    Ok(Layout { subnets, route_tables })
}

/// Without `MaxResults`, EC2 answers with one page.
async fn describe<T>(
    account: &Account,
    action: &'static str,
    filter: &str,
    values: &[&str],
    read: fn(Node<'_, '_>) -> Vec<T>,
) -> Result<Vec<T>, CallError> {
    let failure = |status: Option<u16>, code: &str, message: String| CallError {
        action,
        status,
        code: code.to_owned(),
        message,
    };
    let answer = post(account, form(action.trim_start_matches("ec2:"), filter, values)).await;
    let (status, body) = answer.map_err(|error| failure(None, "", format!("{error:#}")))?;
    let document = Document::parse(&body).map_err(|error| {
        failure(
            None,
            "",
            format!("the answer has the status {status}, and is not XML: {error}"),
        )
    })?;
    if status == 200 {
        return Ok(read(document.root_element()));
    }
    let error = document.descendants().find(|node| node.has_tag_name("Error"));
    let error = error.unwrap_or_else(|| document.root_element());
    Err(failure(Some(status), &field(error, "Code"), field(error, "Message")))
}

fn form(action: &str, filter: &str, values: &[&str]) -> String {
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.extend_pairs([("Action", action), ("Version", API_VERSION), ("Filter.1.Name", filter)]);
    for (index, value) in values.iter().enumerate() {
        form.append_pair(&format!("Filter.1.Value.{}", index + 1), value);
    }
    form.finish()
}

/// Follows the SDK's settings, as its own clients do.
fn endpoint(account: &Account) -> Result<String> {
    let Account { aws, target, .. } = account;
    let key = ServiceConfigKey::builder()
        .service_id("EC2")
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url")
        .build()?;
    let configured = aws.service_config().and_then(|config| config.load_config(key));
    if let Some(url) = configured.or_else(|| aws.endpoint_url().map(str::to_owned)) {
        return Ok(url);
    }
    let (service, domain) = match account.caller.split(':').nth(1) {
        Some("aws-cn") => ("ec2", "amazonaws.com.cn"),
        Some("aws-eusc") => ("ec2", "amazonaws.eu"),
        Some("aws") if aws.use_fips() == Some(true) => ("ec2-fips", "amazonaws.com"),
        _ => ("ec2", "amazonaws.com"),
    };
    Ok(format!("https://{service}.{}.{domain}/", target.region))
}

async fn post(account: &Account, form: String) -> Result<(u16, String)> {
    let url = reqwest::Url::parse(&endpoint(account)?)?;
    let builder = reqwest::Client::builder()
        .timeout(ATTEMPT_LIMIT)
        .redirect(Policy::none());
    let http = coracle_net::with_proxy_variables(builder).build()?;
    let identity = account.signer.credentials().await?.into();
    let params = SigningParams::builder()
        .identity(&identity)
        .region(&account.target.region)
        .name("ec2");
    let now = account.aws.time_source().unwrap_or_default().now();
    let params = params.time(now).settings(SigningSettings::default()).build()?.into();
    let headers = [("content-type", FORM)].into_iter();
    let signable = SignableRequest::new("POST", url.as_str(), headers, SignableBody::Bytes(form.as_bytes()))?;
    let signature = sign(signable, &params)?.into_parts().0.into_parts().0;
    let mut request = http.post(url).header(CONTENT_TYPE, FORM).body(form);
    for header in signature {
        request = request.header(header.name(), header.value());
    }
    let response = request.send().await?;
    let status = response.status().as_u16();
    Ok((status, response.text().await?))
}

fn field(node: Node<'_, '_>, name: &str) -> String {
    let child = node.children().find(|child| child.has_tag_name(name));
    child.and_then(|child| child.text()).unwrap_or_default().to_owned()
}

fn items<'a, 'input>(node: Node<'a, 'input>, set: &str) -> Vec<Node<'a, 'input>> {
    node.children()
        .filter(|child| child.has_tag_name(set))
        .flat_map(|child| child.children())
        .filter(|child| child.has_tag_name("item"))
        .collect()
}

fn read_subnets(root: Node<'_, '_>) -> Vec<Subnet> {
    let subnets = items(root, "subnetSet").into_iter().map(|item| Subnet {
        id: field(item, "subnetId"),
        vpc: field(item, "vpcId"),
        zone: field(item, "availabilityZone"),
        free_addresses: field(item, "availableIpAddressCount").parse().unwrap_or_default(),
    });
    subnets.collect()
}

fn read_route_tables(root: Node<'_, '_>) -> Vec<RouteTable> {
    let tables = items(root, "routeTableSet").into_iter().map(|table| {
        let associations = items(table, "associationSet");
        let default_route = items(table, "routeSet")
            .into_iter()
            .find(|route| field(*route, "destinationCidrBlock") == ANYWHERE && field(*route, "state") == "active");
        RouteTable {
            vpc: field(table, "vpcId"),
            is_main: associations.iter().any(|one| field(*one, "main") == "true"),
            subnets: associations.iter().map(|one| field(*one, "subnetId")).collect(),
            default_target: default_route.and_then(|route| {
                let mut targets = TARGETS.into_iter().map(|name| field(route, name));
                targets.find(|target| !target.is_empty())
            }),
        }
    });
    tables.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_to_a_deleted_gateway_is_no_route() {
        let table = |state: &str| {
            format!(
                "<item><routeSet><item><destinationCidrBlock>0.0.0.0/0</destinationCidrBlock>\
                 <natGatewayId>nat-1</natGatewayId><state>{state}</state></item></routeSet></item>"
            )
        };
        let (active, blackhole) = (table("active"), table("blackhole"));
        let xml = format!("<R xmlns='urn:ec2'><routeTableSet>\n{active}\n{blackhole}</routeTableSet></R>");
        let document = Document::parse(&xml).unwrap();
        let tables = read_route_tables(document.root_element());
        let targets: Vec<_> = tables.iter().map(|one| one.default_target.as_deref()).collect();
        assert_eq!(targets, [Some("nat-1"), None]);
    }
}
