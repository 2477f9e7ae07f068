//! Watches every write to the table, to track who holds each lease and which operation each worker may run.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_core::{Json, app::AppState, sync::Operation};
use coracle_protocol::Timestamp;
use serde_json::Value;

use crate::{fate::Fate, git::has_canary};

#[derive(Default)]
pub(crate) struct Ledger {
    holders: BTreeMap<String, usize>,
    /// The latest expiry that a worker has been granted on an app's lease.
    pub(crate) expiries: BTreeMap<(usize, String), Timestamp>,
    /// The apps for which `terminate-op` has been requested.
    pub(crate) terminated: BTreeSet<String>,
    transactions: BTreeSet<String>,
    states: BTreeMap<String, AppState>,
    /// The running operation that a worker found when it took an app's lease, or that it has saved since.
    mandates: BTreeMap<(usize, String), Option<Operation>>,
}

impl Ledger {
    pub(crate) fn committed(&mut self, fate: &Fate, worker: Option<usize>, request: &str) {
        let claim = request.contains("firstHolder") && request.contains("lease#app#");
        let renewal = request.contains(":expires") && request.contains("lease#app#");
        if !claim && !renewal && !request.contains("state#app") {
            return;
        }
        // The migration copies a state unchanged, which needs no lease.
        let worker = worker.filter(|_| !request.contains(r#""moved":"#));
        let request: Value = serde_json::from_str(request).unwrap();
        if let Some(worker) = worker.filter(|_| claim || renewal) {
            let app = request["Key"]["pk"]["S"]
                .as_str()
                .unwrap()
                .trim_start_matches("lease#app#");
            let expiry = request["ExpressionAttributeValues"][if claim { ":dueAt" } else { ":expires" }]["N"].as_str();
            let latest = self.expiries.entry((worker, app.to_owned())).or_default();
            *latest = Timestamp::from_millis(expiry.unwrap().parse().unwrap()).max(*latest);
            if claim {
                self.holders.insert(app.to_owned(), worker);
                self.mandate(worker, app);
            }
        }
        // The table answers a repeated transaction with success, and does nothing.
        if request["ClientRequestToken"]
            .as_str()
            .is_some_and(|token| !self.transactions.insert(token.to_owned()))
        {
            return;
        }
        let puts = request.list("/TransactItems").iter().map(|action| &action["Put"]);
        for item in puts
            .chain([&request])
            .map(|put| &put["Item"])
            .filter(|item| item.text("/pk/S").starts_with("state#app") && item["body"].is_object())
        {
            let app = item["sk"]["S"].as_str().unwrap();
            let packed = BASE64_STANDARD.decode(item["body"]["B"].as_str().unwrap()).unwrap();
            let text = String::from_utf8(zstd::decode_all(&*packed).unwrap()).unwrap();
            if has_canary(&text) {
                fate.breach(format!("a secret value is in the state of `{app}`"));
            }
            let state: AppState = serde_json::from_str(&text).unwrap();
            let operation = state
                .operation
                .as_ref()
                .map(|one| (&one.id, one.kind, &one.revision, &one.status));
            fate.note(format_args!(
                "    {app}: {operation:?} {:?}",
                state.attempt.as_ref().map(|one| &one.failure)
            ));
            self.states.insert(app.to_owned(), state);
            let sent_at = Timestamp::from_millis(item["writtenAt"]["N"].as_str().unwrap().parse().unwrap());
            let holds = |worker| self.holders[app] == worker && sent_at < self.expiries[&(worker, app.to_owned())];
            match worker {
                Some(worker) if holds(worker) => self.mandate(worker, app),
                Some(worker) => fate.breach(format!("worker {worker} saved `{app}` without its lease")),
                None => {}
            }
        }
    }

    fn mandate(&mut self, worker: usize, app: &str) {
        self.mandates.insert(
            (worker, app.to_owned()),
            self.states.get(app).and_then(AppState::running).cloned(),
        );
    }

    pub(crate) fn operation(&self, worker: usize, app: &str) -> Option<Operation> {
        self.mandates.get(&(worker, app.to_owned()))?.clone()
    }
}
