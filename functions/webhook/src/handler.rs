//! Authenticates a delivery and queues a wake-up for its repository.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    routing::post,
};
use coracle_host::RotatingSecret;
use coracle_protocol::{Clock, Message, Priority, RepoKey, RepoUrl, Secret};
use coracle_queue::Queue;

use crate::{
    HostAliases, WebhookSecrets,
    azure_devops::AzureDevOps,
    bitbucket::{BitbucketCloud, BitbucketDataCenter},
    body::Body,
    gitea::Gitea,
    github::GitHub,
    gitlab::GitLab,
    provider::{Delivery, Event, GitProvider},
    reply::Reply,
};

pub struct Webhook {
    pub secret: RotatingSecret,
    pub queue: Arc<dyn Queue>,
    pub clock: Arc<dyn Clock>,
    pub aliases: HostAliases,
}

/// Serves `POST /webhooks/github`, `POST /webhooks/gitlab`, and Argo CD's `POST /api/webhook` for any Git provider.
pub fn router(webhook: Webhook) -> Router {
    Router::new()
        .route("/webhooks/github", post(receive_github))
        .route("/webhooks/gitlab", post(receive::<GitLab>))
        .route("/api/webhook", post(receive_any))
        .with_state(Arc::new(webhook))
}

fn is_from<F: GitProvider>(request: &Request) -> bool {
    request.headers().contains_key(F::IDENTIFYING_HEADER)
}

/// Gitea sends GitHub's headers among its own.
async fn receive_github(webhook: State<Arc<Webhook>>, request: Request) -> Reply {
    if is_from::<Gitea>(&request) {
        receive::<Gitea>(webhook, request).await
    } else {
        receive::<GitHub>(webhook, request).await
    }
}

/// Bitbucket Cloud is tried before Data Center, because it sends that provider's header too.
async fn receive_any(webhook: State<Arc<Webhook>>, request: Request) -> Reply {
    if is_from::<AzureDevOps>(&request) {
        receive::<AzureDevOps>(webhook, request).await
    } else if is_from::<Gitea>(&request) || is_from::<GitHub>(&request) {
        receive_github(webhook, request).await
    } else if is_from::<GitLab>(&request) {
        receive::<GitLab>(webhook, request).await
    } else if is_from::<BitbucketCloud>(&request) {
        receive::<BitbucketCloud>(webhook, request).await
    } else if is_from::<BitbucketDataCenter>(&request) {
        receive::<BitbucketDataCenter>(webhook, request).await
    } else {
        Reply::NoEvent
    }
}

async fn receive<F: GitProvider>(State(webhook): State<Arc<Webhook>>, request: Request) -> Reply {
    webhook.deliver::<F>(request).await.unwrap_or_else(|refusal| {
        tracing::warn!(forge = F::NAME, reason = ?refusal, "refused a delivery");
        refusal
    })
}

fn git_urls(urls: &[String]) -> Vec<RepoUrl> {
    let parsed = urls.iter().filter_map(|url| url.parse::<RepoUrl>().ok());
    parsed.filter(|url| !url.is_registry()).collect()
}

impl Webhook {
    async fn deliver<F: GitProvider>(&self, request: Request) -> Result<Reply, Reply> {
        let delivery = self.authenticate::<F>(request).await?;
        match F::read(&delivery)? {
            Event::Ignored => Ok(Reply::Ignored),
            Event::Push(urls) => self.wake("push", Message::Pushed, &git_urls(&urls)).await,
            Event::PullRequest { urls, project_id } => {
                let mut urls = git_urls(&urls);
                // A message holds only repository names, so the project's id is added in the form of one.
                let numbered = urls
                    .first()
                    .zip(project_id)
                    .map(|(url, id)| format!("https://{}/{id}", url.host()));
                urls.extend(numbered.and_then(|url| url.parse::<RepoUrl>().ok()));
                self.wake("pull request", Message::PullRequestChanged, &urls).await
            }
        }
    }

    async fn authenticate<F: GitProvider>(&self, request: Request) -> Result<Delivery, Reply> {
        let headers = request.headers().clone();
        if !F::AUTH_HEADERS.iter().any(|name| headers.contains_key(*name)) {
            return Err(Reply::NotAuthentic);
        }
        let delivery = Delivery {
            headers,
            body: Body::read(request).await?,
            received_at: self.clock.now(),
        };
        let proves = |secret: &Secret| F::is_authentic(&delivery, &WebhookSecrets::parse(secret));
        let authentic = self
            .secret
            .admits(delivery.received_at, proves)
            .await
            .map_err(|fault| {
                tracing::error!("{fault}");
                Reply::NoSecret
            })?;
        if authentic {
            Ok(delivery)
        } else {
            Err(Reply::NotAuthentic)
        }
    }

    async fn wake(&self, event: &str, message: fn(Vec<RepoKey>) -> Message, urls: &[RepoUrl]) -> Result<Reply, Reply> {
        let keys = self.aliases.keys(urls);
        let repository = keys.first().ok_or(Reply::NoRepository)?.clone();
        self.queue
            .send(Priority::Urgent, &[message(keys)], Duration::ZERO)
            .await
            .map_err(|fault| {
                tracing::error!(%repository, "{fault}");
                Reply::NoQueue
            })?;
        tracing::info!(%repository, event, "accepted a delivery");
        Ok(Reply::Accepted)
    }
}
