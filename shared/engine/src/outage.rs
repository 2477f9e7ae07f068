//! Not dialling a Git host or a cluster that is known never to answer.

use std::time::Duration;

use coracle_core::records::Outage;
use coracle_protocol::Fault;
use coracle_store::{Write, slots};

use crate::step::Step;

const KEPT: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dial {
    /// For a round, and for a person who waits for the answer.
    Always,
    UnlessDown,
}

impl Step<'_> {
    /// The record only saves time, so it is no matter if it cannot be read or written.
    pub(crate) async fn dial<T>(
        &self,
        host: &str,
        dial: Dial,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        if let Some(rest) = &self.rest {
            return Err(rest.fault.clone());
        }
        let slot = slots::outage(host);
        let put = |outage: &Outage| Write::put(&slot, outage).ok().map(|write| write.expires(self.now() + KEPT));
        let known = self.store.get(&slot).await.ok().flatten();
        if let Some(known) = known.as_ref().filter(|_| dial == Dial::UnlessDown) {
            let Outage { fault, probe_at } = &known.value;
            let turn = put(&Outage::new(fault, self.now())).map(|write| write.if_version(Some(&known.version)));
            if self.now() < *probe_at || self.store.write(turn.into_iter().collect()).await.is_err() {
                return Err(fault.clone());
            }
        }
        let dialled_at = self.now();
        let result = call.await;
        let write = match result.as_ref().err().and_then(|fault| Outage::shown_by(fault, dialled_at, self.now())) {
            Some(outage) => put(&outage),
            None => known.map(|_| Write::delete(&slot)),
        };
        self.store.write(write.into_iter().collect()).await.ok();
        result
    }
}
