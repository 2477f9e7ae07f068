//! Identifies a cluster by the UID of its `kube-system` namespace, because a different cluster can take over an
//! address.

use std::collections::BTreeSet;

use coracle_core::{Json, fleet::ClusterIdentity, k8s::ApiRejection};
use coracle_protocol::{ClusterKey, Fault, ObjectKey, Priority, Subject};
use coracle_store::{StoreError, Write, keys};

use super::session::Session;
use crate::step::Step;

impl Step<'_> {
    /// Records a cluster's identity on the first connection. Later, fails if a different cluster answers.
    pub(crate) async fn identify(&self, mut session: Session) -> Result<Session, Fault> {
        let item_key = keys::cluster_identities().item(&session.key);
        let (known, uid) = futures_util::join!(self.store.get(&item_key), kube_system_uid(&session));
        let known = known?;
        let on_record = known.as_ref().map(|known| &known.value);
        let seen = match uid {
            Ok(Some(uid)) => ClusterIdentity::after_seeing(on_record, &session.key, &uid),
            // A new cluster briefly serves requests before it has created the namespace.
            Ok(None) if on_record.is_some() => return Err(Fault::transient("it has no `kube-system` namespace yet")),
            Ok(None) | Err(ApiRejection::Blocked(_)) => {
                session.identity = on_record.cloned();
                return Ok(session);
            }
            Err(rejection) => return Err(rejection.into_fault()),
        };
        if on_record != Some(&seen) {
            let write = Write::put(&item_key, &seen)?.if_unchanged(known.as_ref());
            // A conflict means that another step has just recorded what it saw.
            self.store
                .write(vec![write])
                .await
                .or_else(StoreError::ignore_conflict)?;
            // The cluster's drift check makes every app in it show the change.
            let cluster = on_record.map(|_| Subject::Cluster(session.key.clone()));
            self.engine
                .wake(Priority::Urgent, cluster.filter(|cluster| cluster != self.subject))
                .await;
        }
        if seen.replaced_by.is_some() {
            return Err(Fault::permanent(format!(
                "another cluster answers at this address than before, so nothing is written to it; if the cluster was \
                 replaced on purpose, run `coracle cluster confirm {}`",
                session.cluster_ref.name
            )));
        }
        session.identity = Some(seen);
        Ok(session)
    }

    /// Returns every address at which this cluster is registered.
    pub(crate) async fn addresses_of(&self, session: &Session) -> Result<BTreeSet<ClusterKey>, StoreError> {
        let mut addresses = BTreeSet::from([session.key.clone()]);
        if let Some(own) = &session.identity {
            let all = self.store.values(&keys::cluster_identities()).await?;
            addresses.extend(all.into_iter().filter(|one| one.uid == own.uid).map(|one| one.server));
        }
        Ok(addresses)
    }
}

async fn kube_system_uid(session: &Session) -> Result<Option<String>, ApiRejection> {
    let key = ObjectKey::new("", "Namespace", "", "kube-system");
    session.check_scope(&key)?;
    Ok(session
        .get(&key, "v1")
        .await?
        .map(|namespace| namespace.text("/metadata/uid").to_owned()))
}
