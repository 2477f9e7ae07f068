//! What DynamoDB would bill for the calls that the table has answered.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::Value;

use super::Usage;

pub(super) struct Call {
    pub(super) at: Timestamp,
    pub(super) action: String,
    pub(super) request: String,
    pub(super) succeeded: bool,
    pub(super) reply: String,
}

#[derive(Clone, Default)]
struct Item {
    bytes: usize,
    due: Option<Due>,
}

/// An item's key in the due index.
#[derive(Clone, PartialEq)]
struct Due {
    shard: Value,
    at: Value,
}

impl Due {
    fn new(shard: &Value, at: &Value) -> Option<Self> {
        (!at.is_null()).then(|| Self {
            shard: shard.clone(),
            at: at.clone(),
        })
    }
}

/// Each shard of the due index is a partition key of its own.
fn due_key(shard: &Value) -> String {
    format!("due#{}", shard["S"].as_str().unwrap())
}

/// Tracks the size of each item, since a write is billed by the larger of the old and new sizes.
#[derive(Default)]
pub(super) struct Meter {
    items: BTreeMap<String, Item>,
    /// The reads of the calls that are being added, by partition key. An eventually consistent read costs half a unit.
    half_units: BTreeMap<String, usize>,
}

fn size(item: &Value) -> usize {
    let attribute = |(name, value): (&String, &Value)| {
        let length = |kind| value[kind].as_str().map_or(0, str::len);
        name.len() + length("S") + length("B") * 3 / 4 + length("N") / 2 + 1
    };
    item.as_object().into_iter().flatten().map(attribute).sum()
}

fn bill_write(pk: &str, units: usize, usage: &mut Usage) {
    usage.write_units += units;
    *usage.writes_by_key.entry(pk.to_owned()).or_default() += units;
}

impl Meter {
    /// Returns the table's part of the usage.
    pub(super) fn usage(&mut self, calls: Vec<Call>) -> Usage {
        let mut usage = Usage::default();
        for call in calls {
            self.add(&call, &mut usage);
        }
        for (key, halves) in std::mem::take(&mut self.half_units) {
            usage.half_read_units += halves;
            usage.reads_by_key.insert(key, halves.div_ceil(2));
        }
        usage.table_bytes = self.table_bytes();
        usage
    }

    fn table_bytes(&self) -> usize {
        self.items
            .values()
            .filter(|item| item.bytes > 0)
            .map(|item| item.bytes + 100)
            .sum()
    }

    fn add(&mut self, call: &Call, usage: &mut Usage) {
        let [request, reply] = [&call.request, &call.reply].map(|text| serde_json::from_str::<Value>(text).unwrap());
        usage.table_requests += 1;
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        match &*call.action {
            "GetItem" | "Query" => {
                let bytes = size(&reply["Item"]) + list(&reply["Items"]).iter().map(size).sum::<usize>();
                let key = [&request["Key"]["pk"], &request["ExpressionAttributeValues"][":pk"]];
                let key = match key.iter().find_map(|key| key["S"].as_str()) {
                    Some(key) => key.to_owned(),
                    None => due_key(&request["ExpressionAttributeValues"][":shard"]),
                };
                self.read(&key, bytes, &request);
            }
            "BatchGetItem" => {
                // Each key is billed as a read of its own, even if it has no item.
                let (table, asked) = request["RequestItems"].as_object().unwrap().iter().next().unwrap();
                let items = list(&reply["Responses"][table]);
                for key in list(&asked["Keys"]) {
                    let has_key = |item: &&Value| item["pk"] == key["pk"] && item["sk"] == key["sk"];
                    let bytes = items.iter().find(has_key).map_or(0, size);
                    self.read(key["pk"]["S"].as_str().unwrap(), bytes, asked);
                }
            }
            "TransactWriteItems" => {
                for (action, write) in list(&request["TransactItems"])
                    .iter()
                    .flat_map(|one| one.as_object().unwrap())
                {
                    self.write(call, action, write, usage);
                }
            }
            action => self.write(call, action.trim_end_matches("Item"), &request, usage),
        }
    }

    fn read(&mut self, pk: &str, bytes: usize, request: &Value) {
        let halves = if request["ConsistentRead"] == true { 2 } else { 1 };
        *self.half_units.entry(pk.to_owned()).or_default() += bytes.div_ceil(4096).max(1) * halves;
    }

    fn write(&mut self, call: &Call, action: &str, write: &Value, usage: &mut Usage) {
        let keys = write.get("Item").unwrap_or(&write["Key"]);
        let [pk, sk] = ["pk", "sk"].map(|name| keys[name]["S"].as_str().unwrap());
        let key = format!("{pk} {sk}");
        let old = self.items.get(&key).cloned().unwrap_or_default();
        let expression = write["UpdateExpression"].to_string();
        let values = &write["ExpressionAttributeValues"];
        let new = match action {
            _ if !call.succeeded => old.clone(),
            "Put" => Item {
                bytes: size(keys),
                due: Due::new(&keys["dueShard"], &keys["dueAt"]),
            },
            "Delete" => Item::default(),
            "Update" if expression.contains("REMOVE holder") => Item { due: None, ..old },
            "Update" if expression.contains("dueShard = ") => Item {
                due: Due::new(&values[":dueShard"], &values[":dueAt"]),
                ..old
            },
            "Update" if expression.contains("dueAt = ") => Item {
                due: old
                    .due
                    .as_ref()
                    .and_then(|due| Due::new(&due.shard, &values[":expires"])),
                ..old
            },
            _ => old.clone(),
        };
        let times = if call.action == "TransactWriteItems" { 2 } else { 1 };
        bill_write(pk, old.bytes.max(new.bytes).div_ceil(1024).max(1) * times, usage);
        if old.due != new.due {
            for due in old.due.iter().chain(&new.due) {
                bill_write(&due_key(&due.shard), 1, usage);
            }
        }
        if call.succeeded && action == "Put" && pk.starts_with("state#app#") {
            let packed = BASE64_STANDARD.decode(keys["body"]["B"].as_str().unwrap()).unwrap();
            let state = serde_json::from_slice(&zstd::decode_all(&*packed).unwrap()).unwrap();
            usage.saves.push((call.at, sk.to_owned(), state));
        }
        self.items.insert(key, new);
    }
}
