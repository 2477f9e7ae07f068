//! All that can be read in a table without the sealing key.

use std::{collections::BTreeMap, io::Read, path::Path, thread};

use base64::{Engine, prelude::BASE64_STANDARD};
use coracle_store::Embedded;
use serde_json::Value;

use crate::{canary, string};

/// How zstd's output begins, in base64.
const PACKED: &str = "KLUv";

/// Each item's attributes as text, and its body, by its keys.
#[derive(Default)]
pub struct Table(BTreeMap<(String, String), (String, Vec<u8>)>);

impl Table {
    /// The table in the data directory of a `serve`.
    pub fn embedded(data_dir: &Path) -> Self {
        let client = Embedded::open(&data_dir.join("table.sqlite")).unwrap().client();
        let scan = client.scan().table_name("coracle").into_paginator().items().send();
        // On a thread of its own, since the caller's may be in a runtime.
        let items = thread::spawn(|| {
            tokio::runtime::Runtime::new()
                .unwrap()
                .block_on(scan.try_collect())
                .unwrap()
        });
        let mut table = Self::default();
        for mut item in items.join().unwrap() {
            let body = item
                .remove("body")
                .map(|body| body.as_b().unwrap().clone().into_inner());
            assert!(item.contains_key("format"), "an item has no format: {item:?}");
            let key = |name| item[name].as_s().unwrap().clone();
            table
                .0
                .insert((key("pk"), key("sk")), (format!("{item:?}"), body.unwrap_or_default()));
        }
        table
    }

    /// Adds an item in DynamoDB's JSON.
    pub(crate) fn add(&mut self, mut item: Value) {
        let body = item
            .pointer_mut("/body/B")
            .map(|body| BASE64_STANDARD.decode(body.take().as_str().unwrap()));
        assert!(item.get("format").is_some(), "an item has no format: {item}");
        let key = |name| string(&item[name]["S"]);
        self.0.insert(
            (key("pk"), key("sk")),
            (item.to_string(), body.transpose().unwrap().unwrap_or_default()),
        );
    }

    /// Returns each record's keys and text. A blob's chunks form one record, since later chunks cannot be unpacked
    /// alone.
    pub fn records(&self) -> impl Iterator<Item = (String, String)> {
        let mut records = BTreeMap::<_, (String, Vec<u8>)>::new();
        for ((pk, sk), (attributes, body)) in &self.0 {
            let blob = sk
                .rsplit_once('#')
                .filter(|_| pk.starts_with("chunk#"))
                .map_or(&**sk, |(blob, _)| blob);
            let record = records.entry(format!("{pk} {blob}")).or_default();
            record.0.push_str(attributes);
            record.1.extend(body);
        }
        records
            .into_iter()
            .map(|(keys, (attributes, body))| (keys, attributes + &unpack(&body)))
    }

    pub(crate) fn search(&self) {
        for (keys, text) in self.records() {
            canary::search(&format!("the table, at `{keys}`"), &text);
        }
    }
}

/// The text, followed by that of each blob inside it.
fn unpack(bytes: &[u8]) -> String {
    let mut unpacked = Vec::new();
    // Sealed data is not zstd, and a crash can leave only the start of a blob.
    if zstd::Decoder::new(bytes).unwrap().read_to_end(&mut unpacked).is_err() {
        unpacked.extend(bytes);
    }
    let text = String::from_utf8_lossy(&unpacked).into_owned();
    let blobs = text.split('"').filter(|part| part.starts_with(PACKED));
    let inner: String = blobs
        .filter_map(|blob| BASE64_STANDARD.decode(blob).ok())
        .map(|blob| unpack(&blob))
        .collect();
    text + &inner
}
