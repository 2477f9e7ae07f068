//! Caches the live objects that a comparison found to differ, so that a sync in the same step need not read them again.
//!
//! A stale copy is safe: a write carries the copy's UID and `resourceVersion`, and fails if the object has changed.

use std::{collections::BTreeMap, sync::Mutex};

use coracle_protocol::ObjectKey;
use serde_json::Value;

use crate::lock;

const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct ComparedObjects(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// The objects as JSON text, which takes far less memory than parsed values.
    objects: BTreeMap<ObjectKey, String>,
    bytes: usize,
}

impl ComparedObjects {
    pub(crate) fn keep(&self, key: &ObjectKey, live: &Value) {
        let mut kept = lock(&self.0);
        if kept.bytes < MAX_BYTES {
            let text = live.to_string();
            kept.bytes += text.len();
            kept.objects.insert(key.clone(), text);
        }
    }

    /// Removes the copy as it returns it, so that a retried write reads the object again.
    pub(crate) fn take(&self, key: &ObjectKey, api_version: &str) -> Option<Value> {
        let text = lock(&self.0).objects.remove(key)?;
        let live: Value = serde_json::from_str(&text).ok()?;
        (live.get("apiVersion")? == api_version).then_some(live)
    }
}
