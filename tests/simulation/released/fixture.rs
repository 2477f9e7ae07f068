//! A snapshot of the simulated world at one instant, stored as a file.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{Clock, Timestamp};
use coracle_store::Embedded;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    cluster::Objects,
    git::Git,
    provider::GitProvider,
    world::{World, simulate_from},
};

/// Differs from the scenario's seed, so that no new id equals a stored id.
const SEED: u64 = 2;

#[derive(Serialize, Deserialize)]
pub(crate) struct Fixture {
    now: Timestamp,
    /// The table's items in DynamoDB's JSON, byte for byte as the release wrote them.
    pub(super) items: Vec<Value>,
    /// Every distinct queue message that the release sent.
    messages: BTreeSet<String>,
    /// What the release's API answered, by path.
    pub(super) replies: BTreeMap<String, Value>,
    pub(super) cluster: Objects,
    git: Git,
    #[serde(rename = "forge")]
    pub(super) provider: GitProvider,
}

/// Calls the table without the store, as the old release does. Returns the status and the reply.
pub(super) fn call(world: &World, operation: &str, mut request: Value) -> (u16, String) {
    request["TableName"] = Embedded::TABLE.into();
    world.outside.table.answer(operation, request.to_string().as_bytes())
}

pub(super) fn scan_items(world: &World) -> Vec<Value> {
    let mut page: Value = serde_json::from_str(&call(world, "Scan", json!({})).1).unwrap();
    assert!(page["LastEvaluatedKey"].is_null(), "the table must fit in one page");
    serde_json::from_value(page["Items"].take()).unwrap()
}

impl Fixture {
    pub(super) async fn capture(world: &World, paths: Vec<String>) -> Self {
        let mut replies = BTreeMap::new();
        for path in paths {
            let reply = world.get(&path).await;
            assert!(reply["error"].is_null(), "{path}: {reply}");
            replies.insert(path, reply);
        }
        let outside = &world.outside;
        let message = |line: &String| Some(line.split_once("] send ")?.1.split_once(" after ")?.0.to_owned());
        Self {
            now: world.fate.now(),
            items: scan_items(world),
            messages: world.fate.trace().iter().filter_map(message).collect(),
            replies,
            cluster: outside.cluster().clone(),
            git: outside.git().clone(),
            provider: world.provider().clone(),
        }
    }

    /// Runs `story` on today's code, from the instant of the capture.
    pub(crate) fn open(&self, story: impl AsyncFnOnce(&World)) {
        simulate_from(self.now, SEED, async |world| {
            let outside = &world.outside;
            for item in &self.items {
                let put = json!({"TableName": Embedded::TABLE, "Item": item}).to_string();
                let (status, reply) = outside.table.answer("PutItem", put.as_bytes());
                assert_eq!(status, 200, "{reply}");
                outside.ledger().committed(&world.fate, None, &put);
            }
            *outside.cluster() = self.cluster.clone();
            *outside.git() = self.git.clone();
            *world.provider() = self.provider.clone();
            story(world).await;
        });
    }

    /// SQS may deliver any message again, after the upgrade too.
    pub(super) fn redeliver_messages(&self, world: &World) {
        for message in &self.messages {
            world.announce(serde_json::from_str(message).unwrap());
        }
    }
}
