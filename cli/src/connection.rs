//! Finds the API, and chooses how to authenticate to it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use aws_config::{Region, SdkConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_cloudformation::error::ProvideErrorMetadata as _;
use clap::Args;
use coracle_host::optional;
use coracle_protocol::{error_chain, is_loopback, is_region};
use reqwest::Url;

use crate::{
    client::{ApiAuth, Client},
    hints::AwsError,
    signing::Signer,
};

const DEFAULT_SERVER: &str = "http://127.0.0.1:7480";
/// A stack's custom domain does not show its region, or that it is a stack.
pub(crate) const REGION_VARIABLE: &str = "CORACLE_SERVER_REGION";

#[derive(Args)]
pub(crate) struct Connection {
    /// The API's address [default: `CORACLE_SERVER`, or `http://127.0.0.1:7480`]
    #[arg(long, global = true, value_name = "URL", help_heading = "Connection")]
    pub(crate) server: Option<String>,
    /// The name or ARN of Coracle's CloudFormation stack. Uses your AWS credentials [default: `CORACLE_STACK`]
    #[arg(long, global = true, value_name = "NAME", help_heading = "Connection")]
    pub(crate) stack: Option<String>,
}

pub(crate) enum Endpoint {
    Stack(Box<Stack>),
    Server(String),
}

pub(crate) struct Stack {
    /// The AWS configuration, set to the stack's region.
    pub(crate) aws: SdkConfig,
    signer: Signer,
    name: String,
    outputs: BTreeMap<String, String>,
}

impl Connection {
    pub(crate) async fn open(&self) -> Result<Client> {
        self.locate().await?.open().await
    }

    pub(crate) async fn locate(&self) -> Result<Endpoint> {
        let given = match (self.server.clone(), self.stack.clone()) {
            (None, None) => (optional("CORACLE_SERVER"), optional("CORACLE_STACK")),
            flags => flags,
        };
        let server = match given {
            (Some(_), Some(_)) => {
                bail!("give only one of `--server` (or CORACLE_SERVER) and `--stack` (or CORACLE_STACK)")
            }
            (None, Some(stack)) => {
                let found = find(&stack).await.with_context(|| format!("the stack `{stack}`"))?;
                return Ok(Endpoint::Stack(Box::new(found)));
            }
            (server, None) => server.unwrap_or_else(|| DEFAULT_SERVER.into()),
        };
        ensure!(
            server.starts_with("http://") || server.starts_with("https://"),
            "the server's address must begin with `http://` or `https://`, and is `{server}`"
        );
        Ok(Endpoint::Server(server))
    }
}

impl Endpoint {
    pub(crate) async fn open(self) -> Result<Client> {
        let server = match self {
            Self::Stack(stack) => return Client::new(&stack.output("ServerUrl")?, ApiAuth::Signature(stack.signer)),
            Self::Server(server) => server,
        };
        let auth = match signing_region(&server, optional(REGION_VARIABLE))? {
            Some(region) => ApiAuth::Signature(Signer::new(&coracle_host::aws_config().await, region)?),
            None => ApiAuth::Token(optional("CORACLE_TOKEN")),
        };
        Client::new(&server, auth)
    }
}

impl Stack {
    pub(crate) fn output(&self, key: &str) -> Result<String> {
        self.outputs.get(key).cloned().with_context(|| {
            format!(
                "the stack `{}`: it has no output `{key}`, so it is not Coracle's, or is still being created",
                self.name
            )
        })
    }
}

async fn find(stack: &str) -> Result<Stack> {
    let aws = coracle_host::aws_config().await;
    let own_region = stack
        .strip_prefix("arn:")
        .and_then(|arn| arn.split(':').nth(2))
        .map(str::to_owned);
    let region = own_region.or_else(|| aws.region().map(ToString::to_string));
    let region = region.context("no AWS region is set; set AWS_REGION, or give the stack's ARN")?;
    let signer = Signer::new(&aws, region.clone())?;
    // Load the credentials first, so that missing credentials are not reported as a CloudFormation error.
    let credentials = signer.credentials().await?;
    let aws = aws.into_builder().region(Region::new(region.clone()));
    let aws = aws
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .build();
    let stacks = aws_sdk_cloudformation::Client::new(&aws);
    let answer = stacks
        .describe_stacks()
        .stack_name(stack)
        .send()
        .await
        .map_err(|error| {
            let cause = error.message().map_or_else(|| error_chain(&error), str::to_owned);
            AwsError {
                message: format!("could not be read in {region}: {cause}"),
                hint: Some("check its name, AWS_REGION and AWS_PROFILE, and that you have its viewer policy"),
                is_about_credentials: matches!(
                    error.code(),
                    Some(
                        "AccessDenied"
                            | "ExpiredToken"
                            | "IncompleteSignature"
                            | "InvalidClientTokenId"
                            | "SignatureDoesNotMatch"
                    )
                ),
            }
        })?;
    let outputs = answer
        .stacks()
        .iter()
        .flat_map(aws_sdk_cloudformation::types::Stack::outputs);
    let outputs = outputs
        .filter_map(|output| output.output_key.clone().zip(output.output_value.clone()))
        .collect();
    Ok(Stack {
        aws,
        signer,
        name: stack.to_owned(),
        outputs,
    })
}

/// Returns the region to sign requests for, or `None` if the server takes a token.
fn signing_region(server: &str, given: Option<String>) -> Result<Option<String>> {
    let Some(region) = gateway_region(server).or(given) else {
        return Ok(None);
    };
    ensure!(
        is_region(&region),
        "{REGION_VARIABLE} must be the stack's region, such as `eu-west-1`, and is `{region}`"
    );
    // A signed request carries the session token, and can be replayed for some minutes.
    let is_private = |url: Url| url.scheme() == "https" || url.host_str().is_some_and(is_loopback);
    ensure!(
        Url::parse(server).is_ok_and(is_private),
        "with {REGION_VARIABLE}, the server's address must be an `https://` URL, and is `{server}`"
    );
    Ok(Some(region))
}

/// Returns the region of a default API Gateway URL, or `None` for any other URL.
pub(crate) fn gateway_region(server: &str) -> Option<String> {
    let url = Url::parse(server).ok().filter(|url| url.scheme() == "https")?;
    match url.domain()?.splitn(4, '.').collect::<Vec<_>>()[..] {
        [
            _,
            "execute-api",
            region,
            "amazonaws.com" | "amazonaws.com.cn" | "amazonaws.eu",
        ] => Some(region.to_owned()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_custom_domain_is_signed_for_only_with_a_region_and_tls() {
        let region = |server: &str, given: Option<&str>| signing_region(server, given.map(str::to_owned));
        let domain = "https://coracle.example.test";
        assert_eq!(region(domain, None).unwrap(), None);
        assert_eq!(region(domain, Some("eu-west-1")).unwrap().unwrap(), "eu-west-1");
        let gateway = "https://a1.execute-api.us-east-1.amazonaws.com";
        assert_eq!(region(gateway, Some("eu-west-1")).unwrap().unwrap(), "us-east-1");
        for (server, given, cause) in [
            (domain, "europe", "must be the stack's region"),
            ("http://coracle.example.test", "eu-west-1", "an `https://` URL"),
        ] {
            let error = region(server, Some(given)).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn only_default_api_gateway_urls_have_a_signing_region() {
        assert_eq!(
            gateway_region("https://a1.execute-api.eu-west-1.amazonaws.com/").as_deref(),
            Some("eu-west-1")
        );
        assert_eq!(
            gateway_region("https://a1.execute-api.cn-north-1.amazonaws.com.cn").as_deref(),
            Some("cn-north-1")
        );
        for other in [
            "http://a1.execute-api.eu-west-1.amazonaws.com",
            "https://a1.execute-api.eu-west-1.amazonaws.com.example.test",
        ] {
            assert_eq!(gateway_region(other), None);
        }
    }
}
