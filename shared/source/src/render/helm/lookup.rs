//! Supports a chart's `lookup`. Helm gets no credential: it talks to a read-only stand-in for the API server on
//! loopback.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_cache::lock;
use coracle_core::Json as _;
use coracle_protocol::{ApiResource, Fault, Question, split_api_version};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::AbortHandle};

use crate::{
    LiveObjects,
    limits::MAX_LOOKUPS,
    net::sha256,
    render::{Context, program::Exit},
};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const UNKNOWN_KIND: &str = "no matches for kind \"";

/// Returns the digest of a `lookup` result, ignoring the fields that change with every write.
pub fn answer_digest(objects: &[Value]) -> String {
    let mut objects = objects.to_vec();
    for object in &mut objects {
        object.cut("/metadata", "resourceVersion");
        object.cut("/metadata", "managedFields");
    }
    sha256(json!(objects).to_string().as_bytes())
}

pub(super) struct Lookups {
    address: String,
    server: AbortHandle,
    shared: Arc<Shared>,
}

struct Shared {
    live: Arc<dyn LiveObjects>,
    version: String,
    served: Vec<ApiResource>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// Kinds that the chart renders but the cluster does not serve yet. Helm would reject their objects.
    coming: BTreeSet<ApiResource>,
    /// Cached results, so that two runs of helm see the same cluster.
    answers: BTreeMap<Question, Vec<Value>>,
    /// Whether the last request listed a group's kinds. `lookup` does that before each query, and Helm's own check of
    /// its output does not.
    in_lookup: bool,
    asked: BTreeSet<Question>,
    fault: Option<Fault>,
}

impl Drop for Lookups {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Lookups {
    /// Starts the stand-in server. Returns `None` unless the app may read its cluster.
    pub(super) fn serve(version: &str, context: &Context<'_>) -> Result<Option<Self>, Fault> {
        let (Some(live), Some(cluster)) = (context.live.clone(), context.cluster) else {
            return Ok(None);
        };
        context.budget.note("lookup", &[])?;
        context.capabilities("", &[]);
        let shared = Arc::new(Shared {
            live,
            version: version.to_owned(),
            served: cluster.resources.clone(),
            seen: Mutex::default(),
        });
        // Helm sends no token over plain HTTP, so a secret path keeps other processes out.
        let mut secret = [0; 16];
        aws_lc_rs::rand::fill(&mut secret).map_err(Fault::transient)?;
        let secret = hex::encode(secret);
        let router = Router::new()
            .route(&format!("/{secret}/{{*path}}"), get(answer))
            .with_state(Arc::clone(&shared));
        context.caller().wait(async {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
                .await
                .map_err(Fault::transient)?;
            let address = format!("http://{}/{secret}", listener.local_addr().map_err(Fault::transient)?);
            Ok(Some(Self {
                address,
                server: tokio::spawn(axum::serve(listener, router).into_future()).abort_handle(),
                shared,
            }))
        })
    }

    pub(super) fn flags(&self) -> [String; 4] {
        let address = format!("--kube-apiserver={}", self.address);
        [
            "--dry-run=server",
            "--take-ownership",
            "--disable-openapi-validation",
            &address,
        ]
        .map(str::to_owned)
    }

    /// Runs helm, and records the chart's queries. Runs it a second time if it failed on an unknown kind.
    pub(super) fn during(&self, run: impl Fn() -> Result<Exit, Fault>, context: &Context<'_>) -> Result<Exit, Fault> {
        let mut exit = run()?;
        if let Exit::Failure { unredacted } = &exit
            && unredacted.contains(UNKNOWN_KIND)
        {
            lock(&self.shared.seen)
                .coming
                .extend(unredacted.split(UNKNOWN_KIND).skip(1).filter_map(coming));
            exit = run()?;
        }
        let seen = lock(&self.shared.seen);
        if let Some(fault) = &seen.fault {
            return Err(fault.clone().context("the chart's `lookup`"));
        }
        let asked = seen
            .answers
            .iter()
            .filter(|(question, _)| seen.asked.contains(question));
        let secrets = asked
            .clone()
            .filter(|(question, _)| question.resource.kind == "Secret")
            .flat_map(|(_, found)| found);
        context.secrets_read.borrow_mut().extend(secrets.flat_map(values_of));
        context
            .lookups
            .borrow_mut()
            .extend(asked.map(|(question, objects)| (question.clone(), answer_digest(objects))));
        Ok(exit)
    }
}

/// Returns each of a Secret's values in base64, and each decoded line. Very short strings are left out, since they
/// would match anywhere.
fn values_of(secret: &Value) -> Vec<String> {
    let encoded = secret.entries("/data").filter_map(|(_, value)| value.as_str());
    let forms = encoded.flat_map(|encoded| {
        let plain = String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).unwrap_or_default()).into_owned();
        plain
            .lines()
            .map(str::trim)
            .chain([encoded])
            .map(str::to_owned)
            .collect::<Vec<_>>()
    });
    forms.filter(|form| form.len() >= 4).collect()
}

/// Reads `KIND" in version "GROUP/VERSION"`.
fn coming(text: &str) -> Option<ApiResource> {
    let (kind, rest) = text.split_once("\" in version \"")?;
    let (group, version) = split_api_version(rest.split_once('"')?.0);
    let plural = format!("{}s", kind.to_lowercase());
    Some(ApiResource {
        group: group.into(),
        version: version.into(),
        kind: kind.into(),
        plural,
        namespaced: true,
    })
}

async fn answer(State(shared): State<Arc<Shared>>, Path(path): Path<String>) -> Response {
    let names: Vec<_> = path.split('/').collect();
    let found = match names.as_slice() {
        ["version"] => {
            let mut numbers = shared.version.trim_start_matches('v').split('.');
            Some(json!({"gitVersion": shared.version, "major": numbers.next(), "minor": numbers.next()}))
        }
        [root @ ("api" | "apis")] => {
            return ([(CONTENT_TYPE, AGGREGATED)], shared.groups(*root == "api").to_string()).into_response();
        }
        ["api", version, rest @ ..] => shared.within("", version, rest).await,
        ["apis", group, version, rest @ ..] => shared.within(group, version, rest).await,
        _ => None,
    };
    let absent = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404});
    found.map_or_else(
        || (StatusCode::NOT_FOUND, Json(absent)).into_response(),
        |found| Json(found).into_response(),
    )
}

impl Shared {
    fn groups(&self, core: bool) -> Value {
        let seen = lock(&self.seen);
        let mut groups = BTreeMap::<&str, BTreeMap<&str, Vec<Value>>>::new();
        for ApiResource {
            group,
            version,
            kind,
            plural,
            namespaced,
        } in self
            .served
            .iter()
            .chain(&seen.coming)
            .filter(|one| one.group.is_empty() == core)
        {
            groups
                .entry(group)
                .or_default()
                .entry(version)
                .or_default()
                .push(json!({
                    "resource": plural, "singularResource": kind.to_lowercase(), "verbs": ["get", "list"],
                    "responseKind": {"group": group, "version": version, "kind": kind},
                    "scope": if *namespaced { "Namespaced" } else { "Cluster" },
                }));
        }
        let version =
            |(version, resources)| json!({"version": version, "resources": resources, "freshness": "Current"});
        let group = |(name, versions): (_, BTreeMap<_, _>)| json!({"metadata": {"name": name}, "versions": versions.into_iter().map(version).collect::<Value>()});
        json!({"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": groups.into_iter().map(group).collect::<Value>()})
    }

    async fn within(&self, group: &str, version: &str, rest: &[&str]) -> Option<Value> {
        let served: Vec<_> = self
            .served
            .iter()
            .filter(|one| one.group == group && one.version == version)
            .collect();
        let api_version = served.first()?.api_version();
        let in_lookup = std::mem::replace(&mut lock(&self.seen).in_lookup, rest.is_empty());
        let (namespace, plural, name) = match *rest {
            [] => {
                let kinds: Value = served
                    .iter()
                    .map(|one| json!({"name": one.plural, "kind": one.kind, "namespaced": one.namespaced}))
                    .collect();
                return Some(
                    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": kinds}),
                );
            }
            [plural] => ("", plural, ""),
            [plural, name] => ("", plural, name),
            ["namespaces", namespace, plural] => (namespace, plural, ""),
            ["namespaces", namespace, plural, name] => (namespace, plural, name),
            _ => return None,
        };
        let resource = served
            .into_iter()
            .find(|one| one.plural == plural && (!one.namespaced || name.is_empty() || !namespace.is_empty()))?;
        let objects = self
            .read(
                Question {
                    resource: resource.clone(),
                    namespace: namespace.into(),
                    name: name.into(),
                },
                in_lookup,
            )
            .await;
        match name {
            "" => Some(json!({"apiVersion": api_version, "kind": format!("{}List", resource.kind), "items": objects})),
            _ => objects.into_iter().next(),
        }
    }

    /// On failure, helm is told that nothing was found, and the recorded error then fails the render.
    async fn read(&self, question: Question, in_lookup: bool) -> Vec<Value> {
        let known = {
            let mut seen = lock(&self.seen);
            seen.asked.extend(in_lookup.then(|| question.clone()));
            if seen.asked.len() > MAX_LOOKUPS {
                seen.fault = Some(Fault::permanent(format!(
                    "it may ask for up to {MAX_LOOKUPS} objects and lists"
                )));
            }
            seen.answers
                .get(&question)
                .cloned()
                .or_else(|| seen.fault.is_some().then(Vec::new))
        };
        if let Some(known) = known {
            return known;
        }
        match self.live.read(&question).await {
            Ok(objects) => lock(&self.seen).answers.entry(question).or_insert(objects).clone(),
            Err(fault) => {
                lock(&self.seen).fault = Some(fault);
                Vec::new()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_of_an_answer_is_as_in_format_3() {
        let secret = json!({"metadata": {"name": "db", "resourceVersion": "7"}, "data": {"b": "Mg==", "a": "MQ=="}});
        assert_eq!(
            answer_digest(&[secret]),
            "sha256:599f0537aeb1d592d9f5d56122863a3f826d538d04193c6538aae6271fc169c1"
        );
    }
}
