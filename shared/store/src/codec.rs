//! Encoding records as compressed JSON, and helpers for item attributes.

use std::{cell::RefCell, collections::HashMap, io};

use aws_sdk_dynamodb::{primitives::Blob, types::AttributeValue};
use serde::{Serialize, de::DeserializeOwned};
use zstd::bulk::{Compressor, Decompressor};

use crate::StoreError;

pub(crate) type Item = HashMap<String, AttributeValue>;

const COMPRESSION_LEVEL: i32 = 3;
/// A damaged record can claim any size, so memory is reserved in advance only up to this one.
const MAX_RESERVED_BYTES: usize = 1 << 20;

thread_local! {
    // Most records are so small that setting up a zstd context would be much of the work.
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

fn compress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.set_compression_level(COMPRESSION_LEVEL)?;
        compressor.compress(bytes)
    })
}

fn decompress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    match Decompressor::upper_bound(bytes) {
        Some(size @ 1..=MAX_RESERVED_BYTES) => {
            DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(bytes, size))
        }
        _ => zstd::stream::decode_all(bytes),
    }
}

pub(crate) fn pack(value: &impl Serialize) -> Result<Vec<u8>, StoreError> {
    let json = serde_json::to_vec(value).map_err(|error| StoreError::failed("encode a record", &error))?;
    compress(&json).map_err(|error| StoreError::failed("compress a record", &error))
}

/// Decodes a record. Errors omit the parser's message, because it could quote a sealed value.
pub(crate) fn unpack<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T, StoreError> {
    let json = decompress(bytes).map_err(|error| StoreError::unreadable(what, error))?;
    serde_json::from_slice(&json).map_err(|error| {
        StoreError::unreadable(
            what,
            format!("it is not in the expected form at byte {}", error.column()),
        )
    })
}

pub(crate) fn text(value: impl Into<String>) -> AttributeValue {
    AttributeValue::S(value.into())
}

pub(crate) fn number(value: i64) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

pub(crate) fn binary(value: Vec<u8>) -> AttributeValue {
    AttributeValue::B(Blob::new(value))
}

pub(crate) fn item<const N: usize>(attributes: [(&str, AttributeValue); N]) -> Item {
    attributes
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

pub(crate) fn text_of<'a>(item: &'a Item, name: &str) -> &'a str {
    item.get(name)
        .and_then(|value| value.as_s().ok())
        .map_or("", String::as_str)
}

pub(crate) fn number_of(item: &Item, name: &str) -> Option<i64> {
    item.get(name)?.as_n().ok()?.parse().ok()
}

pub(crate) fn body_of(item: &Item) -> &[u8] {
    item.get("body")
        .and_then(|value| value.as_b().ok())
        .map_or(&[], AsRef::as_ref)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A blob is written again if its bytes differ, so they must not depend on what was compressed before.
    #[test]
    fn a_reused_context_gives_the_same_bytes_as_a_new_one() {
        for count in [10, 300_000, 0, 2000, 10] {
            let numbers: Vec<u32> = (0..count).collect();
            let json = serde_json::to_vec(&numbers).unwrap();
            let packed = pack(&numbers).unwrap();
            assert_eq!(packed, zstd::bulk::compress(&json, COMPRESSION_LEVEL).unwrap());
            assert_eq!(unpack::<Vec<u32>>("it", &packed).unwrap(), numbers);
        }
    }

    #[test]
    fn a_damaged_record_does_not_affect_the_next() {
        let packed = pack(&"text").unwrap();
        for length in 0..packed.len() {
            assert!(unpack::<String>("it", &packed[..length]).is_err());
            assert_eq!(unpack::<String>("it", &packed).unwrap(), "text");
        }
    }
}
