//! Credentials from AWS: secrets in Secrets Manager, ECR tokens, and the environment for SOPS.

use std::time::Duration;

use aws_config::{Region, SdkConfig};
use aws_sdk_secretsmanager::{
    Client,
    config::{self, ProvideCredentials as _},
    error::ProvideErrorMetadata as _,
};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_cache::{Cache, Entry};
use coracle_protocol::{Fault, RepoCredential, Secret, SecretArn, Vault, VaultAnswer, error_chain};

use crate::{optional, secret::fault};

/// How long a rotation can go unnoticed while the old value still works.
const KEPT_FOR: Duration = Duration::from_mins(1);
const MAX_SECRETS: usize = 1024;
const AGE_KEY: &str = "SOPS_AGE_KEY";
const PASSED_TO_SOPS: [&str; 7] = [
    "AWS_SDK_UA_APP_ID",
    "SOPS_AGE_KEY_FILE",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_KMS",
    "AWS_USE_FIPS_ENDPOINT",
    "AWS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
const DENIED_REMEDY: &str = "name the secret `coracle/…` or list it in the stack's `OtherSecretArns`; in another \
    account, the secret's policy and its KMS key's policy must both allow the stack's output `ReconcileRoleArn`";

pub struct AwsVault {
    aws: Option<SdkConfig>,
    /// Coracle's own secrets, by name or ARN. They are never used as credentials, because a definition can send its
    /// credential to any host.
    own: Vec<String>,
    /// Whole secrets by ARN, and ECR's tokens by region.
    cache: Cache<String, Secret>,
}

impl AwsVault {
    /// Without `aws`, every read fails.
    pub fn new(aws: Option<SdkConfig>) -> Self {
        Self {
            aws,
            own: Vec::new(),
            cache: Cache::new(MAX_SECRETS),
        }
    }

    /// Refuses to return these secrets as credentials, even though the role may read them.
    pub fn withholding(self, own: Vec<String>) -> Self {
        Self { own, ..self }
    }

    fn aws(&self) -> Result<&SdkConfig, Fault> {
        self.aws.as_ref().ok_or_else(Fault::without_aws)
    }

    async fn ecr_token(&self, region: &str) -> Result<Secret, Fault> {
        if let Some(token) = self.cache.get(&region.to_owned()) {
            return Ok(token);
        }
        let config = aws_sdk_ecr::config::Builder::from(self.aws()?).region(Region::new(region.to_owned()));
        let answer = aws_sdk_ecr::Client::from_conf(config.build())
            .get_authorization_token()
            .send()
            .await;
        let answer = answer.map_err(|error| fault(&error))?;
        let token = answer
            .authorization_data()
            .iter()
            .find_map(|data| data.authorization_token());
        let token = Secret::new(token.ok_or_else(|| Fault::transient("the answer holds no token"))?);
        self.cache
            .insert(region.to_owned(), Entry::new(token.clone()).expires_after(KEPT_FOR));
        Ok(token)
    }

    /// Returns the role's credentials as environment variables. Without AWS the list is empty, so that a file that also
    /// has an age key can still be decrypted.
    async fn role_variables(&self) -> Result<Vec<(&str, String)>, Fault> {
        let Some(provider) = self.aws.as_ref().and_then(SdkConfig::credentials_provider) else {
            return Ok(Vec::new());
        };
        let role = provider
            .provide_credentials()
            .await
            .map_err(|error| Fault::transient(error_chain(&error)))?;
        let keys = [
            ("AWS_ACCESS_KEY_ID", role.access_key_id()),
            ("AWS_SECRET_ACCESS_KEY", role.secret_access_key()),
        ];
        let all = keys
            .into_iter()
            .chain(role.session_token().map(|token| ("AWS_SESSION_TOKEN", token)));
        Ok(all.map(|(name, value)| (name, value.to_owned())).collect())
    }

    async fn credential(&self, arn: &SecretArn) -> Result<Secret, Fault> {
        if let Some(credential) = self
            .cache
            .get(&arn.id().to_owned())
            .and_then(|whole| arn.select(&whole).ok())
        {
            return Ok(credential);
        }
        let region = Region::new(arn.region().to_owned());
        let client = Client::from_conf(config::Builder::from(self.aws()?).region(region).build());
        let answer = client
            .get_secret_value()
            .secret_id(arn.id())
            .send()
            .await
            .map_err(|error| {
                let fault = fault(&error);
                let denied = error.code().is_some_and(|code| code.starts_with("AccessDenied"));
                if denied {
                    Fault::permanent(format!("{fault}; {DENIED_REMEDY}"))
                } else {
                    fault
                }
            })?;
        // Check the ARN and the name in the response too, because a partial ARN also finds a secret.
        if self
            .own
            .iter()
            .any(|own| [answer.arn(), answer.name(), Some(arn.id())].contains(&Some(own)))
        {
            return Err(Fault::permanent(
                "it is one of Coracle's own secrets, which cannot serve as a credential",
            ));
        }
        let whole = Secret::new(
            answer
                .secret_string()
                .ok_or_else(|| Fault::permanent("it holds no text"))?,
        );
        self.cache
            .insert(arn.id().to_owned(), Entry::new(whole.clone()).expires_after(KEPT_FOR));
        arn.select(&whole)
    }
}

impl Vault for AwsVault {
    fn read<'a>(&'a self, arn: &'a SecretArn) -> VaultAnswer<'a, Secret> {
        let named = move |fault: Fault| fault.context(format!("could not read the secret `{arn}`"));
        Box::pin(async move { self.credential(arn).await.map_err(named) })
    }

    fn forget(&self, arn: &SecretArn) {
        self.cache.remove_if(|id| id == arn.id());
    }

    fn ecr_credential<'a>(&'a self, region: &'a str) -> VaultAnswer<'a, RepoCredential> {
        Box::pin(async move {
            let token = self
                .ecr_token(region)
                .await
                .map_err(|fault| fault.context("could not sign in to ECR"))?;
            let pair = BASE64_STANDARD
                .decode(token.expose())
                .ok()
                .and_then(|bytes| String::from_utf8(bytes).ok());
            let pair = pair.as_deref().and_then(|pair| pair.split_once(':'));
            let (username, password) =
                pair.ok_or_else(|| Fault::transient("ECR's token is not a user and a password"))?;
            Ok(RepoCredential {
                username: username.to_owned(),
                password: Secret::new(password),
            })
        })
    }

    fn sops_variables(&self, kms: bool) -> VaultAnswer<'_, Vec<(String, Secret)>> {
        Box::pin(async move {
            let mut variables = if kms { self.role_variables().await? } else { Vec::new() };
            variables.extend(
                PASSED_TO_SOPS
                    .into_iter()
                    .chain(coracle_protocol::PROXY_VARIABLES)
                    .filter_map(|name| Some((name, optional(name)?))),
            );
            if let Some(text) = optional(AGE_KEY) {
                variables.push(
                    match SecretArn::find(&text).map_err(|error| Fault::permanent(error).context(AGE_KEY))? {
                        Some(arn) => (AGE_KEY, self.read(&arn).await?.expose().to_owned()),
                        None => (AGE_KEY, text),
                    },
                );
            }
            Ok(variables
                .into_iter()
                .map(|(name, value)| (name.to_owned(), Secret::new(value)))
                .collect())
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::secret::tests::answering;

    const ARN: &str = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:git";

    async fn vault(answers: Vec<Value>) -> (AwsVault, SecretArn) {
        (
            AwsVault::new(Some(answering(answers).await)),
            SecretArn::find(ARN).unwrap().unwrap(),
        )
    }

    #[tokio::test]
    async fn coracles_own_secret_is_refused_even_by_a_partial_arn() {
        let answer = json!({"ARN": format!("{ARN}-AbCdEf"), "SecretString": "CANARY"});
        let (vault, arn) = vault(vec![answer]).await;
        let fault = vault
            .withholding(vec![format!("{ARN}-AbCdEf")])
            .read(&arn)
            .await
            .unwrap_err();
        assert!(fault.message.contains("Coracle's own secrets"), "{fault}");
    }

    #[tokio::test]
    async fn a_value_is_kept_until_it_is_old_or_refused_and_a_denial_names_its_remedy() {
        let (vault, arn) = vault(vec![
            json!({"SecretString": "CANARY-1"}),
            json!({"SecretString": "CANARY-2"}),
            json!({"SecretString": "CANARY-3"}),
            json!({"__type": "AccessDeniedException"}),
        ])
        .await;

        for _ in 0..2 {
            assert_eq!(vault.read(&arn).await, Ok(Secret::new("CANARY-1")));
        }
        vault.forget(&arn);
        assert_eq!(vault.read(&arn).await, Ok(Secret::new("CANARY-2")));
        tokio::time::pause();
        tokio::time::advance(KEPT_FOR).await;
        tokio::time::resume();
        assert_eq!(vault.read(&arn).await, Ok(Secret::new("CANARY-3")));
        vault.forget(&arn);
        assert!(
            vault
                .read(&arn)
                .await
                .unwrap_err()
                .message
                .contains("`OtherSecretArns`")
        );
    }
}
