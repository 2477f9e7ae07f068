//! Pointers to what is too large, or too secret, to stand in a record.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

/// A compressed `T` of any size. It never changes once written.
#[derive(Debug, Serialize, Deserialize)]
pub struct Blob<T> {
    /// SHA-256 of the stored bytes.
    pub checksum: String,
    pub place: Place,
    #[serde(skip)]
    content: PhantomData<fn() -> T>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    /// Small enough to stand here, in base64.
    Inline(String),
    Chunks {
        id: String,
        count: usize,
    },
}

impl<T> Blob<T> {
    pub fn new(checksum: String, place: Place) -> Self {
        Self { checksum, place, content: PhantomData }
    }
}

impl<T> Clone for Blob<T> {
    fn clone(&self) -> Self {
        Self::new(self.checksum.clone(), self.place.clone())
    }
}

/// A `T` that only the holder of the sealing key can read, in base64.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sealed<T> {
    pub text: String,
    #[serde(skip)]
    content: PhantomData<fn() -> T>,
}

impl<T> Sealed<T> {
    pub fn new(text: String) -> Self {
        Self { text, content: PhantomData }
    }
}

/// A record that points to blobs. Those that a save stops pointing to are given a TTL.
pub trait HoldsBlobs {
    fn places(&self) -> Vec<&Place>;
}
