//! The real [`Channels`].

mod aws;
mod web;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use aws_config::SdkConfig;
use coracle_net::{Clients, within};
use coracle_protocol::{Clock, Fault};
use serde_json::Value;

use crate::{Channels, HttpCall, ProviderError, SnsMessage};

const CALL_TIME: Duration = Duration::from_secs(10);

pub struct RemoteChannels {
    aws: Option<SdkConfig>,
    clients: Clients,
    clock: Arc<dyn Clock>,
}

impl RemoteChannels {
    /// Without `aws`, calls to SNS and EventBridge fail. With it, credentials are resolved at the first such call.
    pub fn new(aws: Option<SdkConfig>, clock: Arc<dyn Clock>) -> Self {
        Self {
            aws,
            clients: Clients::default(),
            clock,
        }
    }

    fn aws(&self) -> Result<&SdkConfig, Fault> {
        self.aws.as_ref().ok_or_else(Fault::without_aws)
    }
}

#[async_trait]
impl Channels for RemoteChannels {
    async fn call(&self, request: &HttpCall) -> Result<Vec<u8>, ProviderError> {
        within(CALL_TIME, web::call(self, request)).await
    }

    async fn fetch(&self, request: &HttpCall, timeout: Duration) -> Result<Vec<u8>, ProviderError> {
        within(timeout, web::fetch(self, request)).await
    }

    async fn publish(&self, topic: &str, id: &str, message: &SnsMessage) -> Result<(), ProviderError> {
        Ok(within(CALL_TIME, Box::pin(aws::publish(self.aws()?, topic, id, message))).await?)
    }

    async fn put_event(&self, bus: &str, detail_type: &str, detail: &Value) -> Result<(), ProviderError> {
        Ok(within(
            CALL_TIME,
            Box::pin(aws::put_event(self.aws()?, bus, detail_type, detail)),
        )
        .await?)
    }
}
