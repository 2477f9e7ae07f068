//! A secret that is either a fixed value or stored in Secrets Manager.

use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_secretsmanager::{
    Client,
    config::{Builder, Region},
    error::{ProvideErrorMetadata, SdkError},
};
use coracle_cache::{Cache, Entry};
use coracle_protocol::{Fault, Secret, SecretArn, Timestamp, error_chain};

/// How long a value is cached, and so how long a rotation can go unnoticed.
pub(crate) const KEPT_FOR: Duration = Duration::from_mins(5);

pub struct SecretSource(Source);

enum Source {
    Fixed(Secret),
    Managed(Managed<Secret>),
}

impl SecretSource {
    pub fn fixed(secret: Secret) -> Self {
        Self(Source::Fixed(secret))
    }

    /// `id` is a name or an ARN. Nothing is fetched before the first read.
    pub fn secrets_manager(config: &SdkConfig, id: String) -> Self {
        Self(Source::Managed(Managed::new(config, id)))
    }

    /// Returns the secret. An empty secret is an error, because anyone can sign with an empty key.
    pub async fn read(&self) -> Result<Secret, Fault> {
        let managed = match &self.0 {
            Source::Managed(managed) => managed,
            Source::Fixed(secret) => return checked_fixed(secret),
        };
        let fetch = async |_| Ok(Entry::new(managed.fetch(None).await?.secret).expires_after(KEPT_FOR));
        managed.cache.get_or_fetch((), |_| true, fetch).await
    }
}

#[derive(Clone)]
pub(crate) struct Version {
    pub(crate) secret: Secret,
    pub(crate) created_at: Timestamp,
}

/// A secret in Secrets Manager, and the `T` that was last read from it.
pub(crate) struct Managed<T> {
    client: Client,
    id: String,
    pub(crate) cache: Cache<(), T>,
}

impl<T: Clone> Managed<T> {
    pub(crate) fn new(config: &SdkConfig, id: String) -> Self {
        // Only the region that holds a secret knows its ARN.
        let mut config = Builder::from(config);
        if let Ok(Some(arn)) = SecretArn::find(&id) {
            config = config.region(Region::new(arn.region().to_owned()));
        }
        Self {
            client: Client::from_conf(config.build()),
            id,
            cache: Cache::new(1),
        }
    }

    /// Fetches the version with this staging label, or the current version if there is no `label`.
    pub(crate) async fn fetch(&self, label: Option<&str>) -> Result<Version, Fault> {
        let request = self
            .client
            .get_secret_value()
            .secret_id(&self.id)
            .set_version_stage(label.map(str::to_owned));
        let version = request.send().await.map_err(|error| fault(&error)).and_then(|answer| {
            let secret = checked(
                answer
                    .secret_string()
                    .ok_or_else(|| Fault::permanent("it holds no text"))?,
            )?;
            let created_at = answer
                .created_date()
                .and_then(|date| date.to_millis().ok())
                .unwrap_or_default();
            Ok(Version {
                secret,
                created_at: Timestamp::from_millis(created_at),
            })
        });
        version.map_err(|fault| fault.context(format!("could not read the secret `{}`", self.id)))
    }

    /// Reads the value from before the last rotation, if there is one that Coracle may read.
    pub(crate) async fn fetch_previous(&self) -> Result<Option<Secret>, Fault> {
        match self.fetch(Some("AWSPREVIOUS")).await {
            Err(fault) if fault.transient => Err(fault),
            previous => Ok(previous.ok().map(|previous| previous.secret)),
        }
    }
}

pub(crate) fn checked_fixed(secret: &Secret) -> Result<Secret, Fault> {
    checked(secret.expose()).map_err(|fault| fault.context("the given secret"))
}

fn checked(text: &str) -> Result<Secret, Fault> {
    if text.trim().is_empty() {
        return Err(Fault::permanent("it is empty"));
    }
    // A secret that was stored from a file ends in a newline, which the other party's copy does not have.
    Ok(Secret::new(text.trim_end_matches(['\r', '\n'])))
}

pub(crate) fn fault<E: ProvideErrorMetadata + std::error::Error + 'static>(error: &SdkError<E>) -> Fault {
    let Some(code) = error.code() else {
        return Fault::transient(error_chain(error));
    };
    let message = format!("{code}: {}", error.message().unwrap_or("no reason was given"));
    let busy = code.contains("Throttl") || error.raw_response().is_some_and(|raw| raw.status().is_server_error());
    Fault::transient_if(busy, message)
}

#[cfg(test)]
pub(crate) mod tests {
    use std::sync::{Arc, Mutex};

    use aws_config::BehaviorVersion;
    use aws_sdk_secretsmanager::config::{Credentials, SharedCredentialsProvider};
    use axum::{Json, Router, http::StatusCode, routing::post};
    use serde_json::{Value, json};

    use super::*;

    /// Returns the configuration for a mock Secrets Manager that gives these responses, one for each request.
    pub(crate) async fn answering(answers: Vec<Value>) -> SdkConfig {
        let answers = Arc::new(Mutex::new(answers.into_iter()));
        let answer = move || {
            let answer = answers.lock().unwrap().next().unwrap();
            let status = if answer.get("__type").is_some() {
                StatusCode::BAD_REQUEST
            } else {
                StatusCode::OK
            };
            async move { (status, Json(answer)) }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new("eu-west-1"))
            .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
                "id", "key", None, None, "test",
            )))
            .endpoint_url(format!("http://{}", listener.local_addr().unwrap()))
            .build();
        tokio::spawn(axum::serve(listener, Router::new().route("/", post(answer))).into_future());
        config
    }

    async fn source(answers: Vec<Value>) -> SecretSource {
        SecretSource::secrets_manager(&answering(answers).await, "hook".into())
    }

    #[tokio::test]
    async fn a_secret_is_kept_for_some_minutes() {
        let source = source(vec![json!({"SecretString": "old\n"}), json!({"SecretString": "new"})]).await;
        assert_eq!(source.read().await.unwrap().expose(), "old");
        assert_eq!(source.read().await.unwrap().expose(), "old");
        tokio::time::pause();
        tokio::time::advance(KEPT_FOR).await;
        tokio::time::resume();
        assert_eq!(source.read().await.unwrap().expose(), "new");
    }

    #[tokio::test]
    async fn a_secret_is_read_in_the_region_of_its_arn() {
        let config = answering(Vec::new()).await;
        let region = |id: &str| {
            let managed = Managed::<Secret>::new(&config, id.into());
            managed.client.config().region().unwrap().to_string()
        };
        assert_eq!(region("hook"), "eu-west-1");
        assert_eq!(
            region("arn:aws:secretsmanager:us-west-2:111122223333:secret:key-AbCdEf"),
            "us-west-2"
        );
    }

    #[tokio::test]
    async fn a_failure_names_the_secret_and_is_not_kept() {
        let source = source(vec![
            json!({"__type": "ResourceNotFoundException", "Message": "no such secret"}),
            json!({"SecretString": " \n"}),
            json!({"SecretBinary": "AAAA"}),
            json!({"SecretString": "fixed"}),
        ])
        .await;
        for cause in [
            "ResourceNotFoundException: no such secret",
            "it is empty",
            "it holds no text",
        ] {
            assert_eq!(
                source.read().await,
                Err(Fault::permanent(format!("could not read the secret `hook`: {cause}")))
            );
        }
        assert_eq!(source.read().await.unwrap().expose(), "fixed");
    }
}
