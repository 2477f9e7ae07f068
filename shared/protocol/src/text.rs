//! Turns the bytes that people's editors and shells save into text.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read},
    path::Path,
};

/// Decodes UTF-8, or the UTF-16 that a byte-order mark announces. An invalid byte becomes U+FFFD, as in kubectl.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Reads a token, a password, a key or a script, without its byte-order mark and with Unix line endings.
///
/// An invalid byte is an error, because replacing it would change the credential.
pub fn read_text(mut reader: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(io::Error::new(io::ErrorKind::InvalidData, NOT_TEXT));
    }
    Ok(text.replace("\r\n", "\n"))
}

pub fn read_text_file(path: impl AsRef<Path>) -> io::Result<String> {
    read_text(File::open(path)?)
}

/// Puts the text on one line, with one space between its words.
pub fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The error for bytes that cannot be decoded. A NUL gets it too, as the sign of UTF-16 without its mark.
pub const NOT_TEXT: &str = "the text is neither UTF-8 nor UTF-16 with a byte-order mark";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_the_same_however_it_was_saved() {
        let saved = "\u{FEFF}first é\r\nsecond\r\n";
        let utf16 = |unit: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        for bytes in [saved.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(read_text(bytes.as_slice()).unwrap(), "first é\nsecond\n");
        }
    }

    #[test]
    fn a_credential_in_another_encoding_is_refused() {
        for bytes in [&b"caf\xE9"[..], b"a\0b\0", b"\xFF\xFEa\0b"] {
            assert_eq!(read_text(bytes).unwrap_err().to_string(), NOT_TEXT);
        }
    }
}
