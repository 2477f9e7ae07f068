//! A cluster that Coracle has signed in to.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use coracle_protocol::{ApiResource, Discovery};
use serde_json::Value;

use crate::{
    Cluster, ClusterError, ServiceCall, ServiceRefusal, Target, Versions, discovery, list,
    request::{Request, object_path},
    service,
    transport::Transport,
};

pub(crate) struct Connection(pub(crate) Transport);

#[async_trait]
impl Cluster for Connection {
    async fn call_service(&self, call: &ServiceCall) -> Result<Vec<u8>, ServiceRefusal> {
        service::call(&self.0, call).await
    }

    fn inspect(&self) -> &dyn crate::Inspect {
        self
    }

    fn impersonate(&self, user: &str) -> Arc<dyn Cluster> {
        Arc::new(Self(Transport {
            user: Some(user.to_owned()),
            ..self.0.clone()
        }))
    }

    async fn discover(&self) -> Result<Discovery, ClusterError> {
        discovery::discover(&self.0).await
    }

    async fn versions(&self, resource: &ApiResource, namespace: &str) -> Result<Versions, ClusterError> {
        list::versions(&self.0, resource, namespace).await
    }

    async fn get(&self, target: Target<'_>) -> Result<Option<Value>, ClusterError> {
        let answer = self.0.read(&Request::get(object_path(target)?)).await?;
        if answer.says_absent(target) {
            Ok(None)
        } else {
            answer.json().map(Some)
        }
    }

    async fn dry_run(
        &self,
        target: Target<'_>,
        body: &Value,
        warnings: &mut Vec<String>,
    ) -> Result<Value, ClusterError> {
        self.0
            .dry_run(Request::apply(target, body)?)
            .await?
            .json_with_warnings(warnings)
    }

    async fn apply(
        &self,
        target: Target<'_>,
        body: &Value,
        limit: Duration,
        warnings: &mut Vec<String>,
    ) -> Result<Value, ClusterError> {
        self.0
            .write(&Request::apply(target, body)?, limit)
            .await?
            .json_with_warnings(warnings)
    }

    async fn list(&self, resource: &ApiResource, namespace: &str, selector: &str) -> Result<Vec<Value>, ClusterError> {
        list::objects(&self.0, resource, namespace, selector).await
    }

    async fn dry_run_put(
        &self,
        target: Target<'_>,
        body: &Value,
        warnings: &mut Vec<String>,
    ) -> Result<Value, ClusterError> {
        self.0
            .dry_run(Request::put(target, body)?)
            .await?
            .json_with_warnings(warnings)
    }

    async fn put(
        &self,
        target: Target<'_>,
        body: &Value,
        limit: Duration,
        warnings: &mut Vec<String>,
    ) -> Result<Value, ClusterError> {
        self.0
            .write(&Request::put(target, body)?, limit)
            .await?
            .json_with_warnings(warnings)
    }

    async fn patch(&self, target: Target<'_>, patch: &Value, limit: Duration) -> Result<Value, ClusterError> {
        self.0.write(&Request::patch(target, patch)?, limit).await?.json()
    }

    async fn delete(&self, target: Target<'_>, options: &Value, limit: Duration) -> Result<(), ClusterError> {
        let answer = self.0.write(&Request::delete(target, options)?, limit).await?;
        if answer.says_absent(target) {
            Ok(())
        } else {
            answer.success().map(drop)
        }
    }
}
