//! Fake Slack and webhook endpoints that record the notifications they receive.

use std::time::Duration;

use async_trait::async_trait;
use coracle_protocol::{Clock, Fault, Timestamp};
use coracle_report::{Channels, HttpCall, ProviderError, SnsMessage};
use serde_json::Value;

use crate::{
    environment::Environment,
    fate::{Call, Port},
    git::has_canary,
};

#[derive(Clone, Debug)]
pub(crate) struct Heard {
    pub(crate) url: String,
    pub(crate) at: Timestamp,
    pub(crate) body: Value,
}

#[async_trait]
impl Channels for Environment {
    async fn call(&self, request: &HttpCall) -> Result<Vec<u8>, ProviderError> {
        let outside = self.outside.clone();
        let url = request.url.expose().to_owned();
        let text = String::from_utf8(request.body.clone()).unwrap();
        if has_canary(&text) {
            outside
                .fate
                .breach(format!("a secret value is in a notification: {text}"));
        }
        let call = Call {
            port: Port::Git,
            writes: true,
            what: format!("notify {url}"),
        };
        let keep = move |_| {
            let heard = Heard {
                url,
                at: outside.fate.now(),
                body: serde_json::from_str(&text).unwrap(),
            };
            outside.heard.lock().unwrap().push(heard);
        };
        Environment::call(self, call, keep)
            .await
            .map_err(|_| Fault::transient("no answer"))?;
        Ok(br#"{"ok":true}"#.into())
    }

    async fn fetch(&self, _: &HttpCall, _: Duration) -> Result<Vec<u8>, ProviderError> {
        Err(Fault::permanent("there is no plugin generator here").into())
    }

    async fn publish(&self, _: &str, _: &str, _: &SnsMessage) -> Result<(), ProviderError> {
        Err(Fault::permanent("there is no topic here").into())
    }

    async fn put_event(&self, _: &str, _: &str, _: &Value) -> Result<(), ProviderError> {
        Err(Fault::permanent("there is no bus here").into())
    }
}
