//! The annotation that records whether an object was created or adopted. It is kept when the object moves to another
//! app.

use coracle_protocol::ObjectKey;
use serde_json::Value;

use super::tracking;
use crate::{Json, k8s::kind::Kind};

pub(crate) const ORIGIN: &str = "coracle/origin";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// Coracle created the object.
    Created,
    /// The object existed before any app tracked it.
    Adopted,
    /// An app tracked the object before its origin was recorded, as after a move from Argo CD.
    Unknown,
}

impl Origin {
    pub(super) fn of(live: &Value, key: &ObjectKey) -> Self {
        match live.annotation(ORIGIN) {
            // Controllers copy annotations to other objects, so the annotation counts only on a tracked object.
            _ if tracking::owner(live, key).is_none() => Self::Adopted,
            Some("created") => Self::Created,
            Some("adopted") => Self::Adopted,
            _ => Self::Unknown,
        }
    }

    /// Annotates a manifest that has the tracking annotation. Virtual resources are skipped, as they are not in the
    /// cluster.
    pub(super) fn stamp(self, body: &mut Value, key: &ObjectKey) {
        let word = match self {
            Self::Created => "created",
            Self::Adopted => "adopted",
            Self::Unknown => "unknown",
        };
        if tracking::owner(body, key).is_some() && Kind::of_key(key).is_none() {
            body.annotate(ORIGIN, word);
        }
    }
}
