//! What an API server's "no" means.

use coracle_protocol::Fault;

const UNCHANGEABLE: [&str; 6] = [
    "is immutable",
    "cannot change roleRef",
    "may not change once set",
    "pod updates may not change",
    "updates to statefulset spec for fields other than",
    "are forbidden",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The object changed under us. Read it again.
    Conflict(String),
    /// The manifest is at fault, so only a new one can help.
    Invalid(String),
    /// It changes a field that cannot be changed, whatever else is wrong with it.
    Immutable(String),
    /// Its kind is not there, though another app may yet bring it.
    NotServed(String),
    /// Someone else can mend it, by granting a right or creating a namespace.
    Blocked(String),
    /// It may well work in a moment.
    Unavailable(String),
}

impl Refusal {
    /// `code` is `None` when no answer came. `message` has been scrubbed.
    pub fn new(code: Option<u16>, message: String) -> Self {
        match code {
            Some(409) => Self::Conflict(message),
            Some(422) if UNCHANGEABLE.iter().any(|words| message.contains(words)) => Self::Immutable(message),
            Some(403 | 404) => Self::Blocked(message),
            None | Some(401 | 408 | 410 | 429 | 500..) => Self::Unavailable(message),
            Some(_) => Self::Invalid(message),
        }
    }

    pub fn lacks_namespace(&self) -> bool {
        matches!(self, Self::Blocked(message) if message.starts_with("namespaces \"") && message.ends_with("not found"))
    }

    /// Whether it comes from the cluster's own admission rules, and not from the object's schema.
    pub fn is_by_policy(&self) -> bool {
        matches!(self, Self::Invalid(message) | Self::Immutable(message)
            if message.contains("admission webhook") || message.contains("ValidatingAdmissionPolicy"))
    }

    pub fn into_fault(self) -> Fault {
        match self {
            Self::Invalid(message) | Self::Immutable(message) => Fault::lasting(message),
            Self::Conflict(message)
            | Self::NotServed(message)
            | Self::Blocked(message)
            | Self::Unavailable(message) => Fault::passing(message),
        }
    }
}
