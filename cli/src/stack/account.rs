//! Signs in to AWS, and turns the SDK's errors into ones that name their action.

use std::{error::Error, sync::Arc, time::Duration};

use aws_config::{Region, SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use aws_credential_types::{
    credential_fn::provide_credentials_fn,
    provider::{SharedCredentialsProvider, error::CredentialsError},
};
use aws_sdk_sts::error::{ProvideErrorMetadata, SdkError};
use coracle_core::stack::{CallError, Target, preflight::Preflight};
use coracle_protocol::{error_chain, inspect::Check};

use crate::{hints::message_and_hint, signing::Signer};

pub(super) const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// The functions' own limits are too short for a laptop, and for CloudFormation's work on a template.
pub(super) const ATTEMPT_LIMIT: Duration = Duration::from_secs(30);
const CALL_LIMIT: Duration = Duration::from_mins(2);
const SIGN_IN: &str = "set AWS_PROFILE, or sign in again:\n  aws sso login";

pub(super) struct Account {
    pub(super) target: Target,
    pub(super) id: String,
    /// The ARN of the user or the role's session.
    pub(super) caller: String,
    pub(super) aws: SdkConfig,
    pub(super) signer: Arc<Signer>,
    pub(super) cloudformation: aws_sdk_cloudformation::Client,
}

impl Account {
    /// An error holds the checks that failed.
    pub(super) async fn sign_in(stack: String) -> Result<Self, Vec<Check>> {
        let aws = Box::pin(coracle_host::aws_config()).await;
        let region = Target::region_in(&stack).map(str::to_owned);
        let region = region.or_else(|| aws.region().map(ToString::to_string));
        let signer = load_credentials(&aws, region.clone().unwrap_or_default()).await;
        let (region, signer) = match (region, signer) {
            (Some(region), Ok(signer)) => (region, Arc::new(signer)),
            (region, signer) => {
                let no_region = region.is_none().then(|| {
                    Preflight::Region.failed("none is set", "name your cluster's region:\n  export AWS_REGION=REGION")
                });
                let no_credentials = signer
                    .err()
                    .map(|error| Preflight::Credentials.failed(message_and_hint(&error).0, SIGN_IN));
                return Err(no_region.into_iter().chain(no_credentials).collect());
            }
        };
        let aws = configure(aws, &region, Arc::clone(&signer));
        let identity = aws_sdk_sts::Client::new(&aws).get_caller_identity().send().await;
        let identity = identity.map_err(failed("sts:GetCallerIdentity")).map_err(|error| {
            let remedy = if error.status.is_some() {
                format!("check that the account has enabled {region}, and {SIGN_IN}")
            } else {
                format!("check that `{region}` is a region, and that this machine can reach AWS")
            };
            vec![Preflight::Credentials.failed(error, remedy)]
        })?;
        Ok(Self {
            target: Target { stack, region },
            id: text(identity.account()),
            caller: text(identity.arn()),
            cloudformation: aws_sdk_cloudformation::Client::new(&aws),
            aws,
            signer,
        })
    }

    /// Shows where the command will act, since a wrong profile is an easy mistake.
    pub(super) fn checks(&self) -> Vec<Check> {
        vec![
            Preflight::Region.passed(&self.target.region),
            Preflight::Credentials.passed(&self.caller),
        ]
    }

    pub(super) fn default_bucket(&self) -> String {
        self.target.default_bucket(&self.id)
    }

    /// Names the stack in a question.
    pub(super) fn subject(&self) -> String {
        let Self { target, id, .. } = self;
        format!("the stack `{}` of the account {id} in {}", target.name(), target.region)
    }
}

async fn load_credentials(aws: &SdkConfig, region: String) -> anyhow::Result<Signer> {
    let signer = Signer::new(aws, region)?;
    signer.credentials().await?;
    Ok(signer)
}

/// Every client takes its credentials from `signer`, which prompts for them once and renews them during a long wait.
fn configure(aws: SdkConfig, region: &str, signer: Arc<Signer>) -> SdkConfig {
    let credentials = provide_credentials_fn(move || {
        let signer = Arc::clone(&signer);
        async move { signer.credentials().await.map_err(CredentialsError::provider_error) }
    });
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(CONNECT_LIMIT)
        .operation_attempt_timeout(ATTEMPT_LIMIT)
        .operation_timeout(CALL_LIMIT)
        .build();
    // CloudFormation throttles a whole account, so a busy one needs patience.
    let retries = RetryConfig::standard()
        .with_max_attempts(6)
        .with_initial_backoff(Duration::from_millis(300));
    aws.into_builder()
        .region(Region::new(region.to_owned()))
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .timeout_config(timeouts)
        .retry_config(retries)
        .build()
}

/// Returns the argument of `map_err` for a call that needs the IAM `action`.
pub(super) fn failed<E>(action: &'static str) -> impl FnOnce(SdkError<E>) -> CallError
where
    E: ProvideErrorMetadata + Error + 'static,
{
    move |error: SdkError<E>| CallError {
        action,
        status: error.raw_response().map(|response| response.status().as_u16()),
        code: text(error.code()),
        message: error.message().map_or_else(|| error_chain(&error), str::to_owned),
    }
}

/// The SDK makes every field optional.
pub(super) fn text(field: Option<&(impl AsRef<str> + ?Sized)>) -> String {
    field.map(|field| field.as_ref().to_owned()).unwrap_or_default()
}
