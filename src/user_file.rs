//! Reading the small files that people write for qtool: manifests, shaders, tolerances, rules, text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::{Context, Result};
use crate::text::size;

const MAX_BYTES: u64 = 16_000_000;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    read_within(path, MAX_BYTES).with_context(|| path.display().to_string())
}

pub fn read_within(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it is over {}, too large to be the right file", size(limit))));
    }
    Ok(bytes)
}

pub fn read_text(path: &Path) -> Result<String> {
    Ok(decode(&read(path)?))
}

/// UTF-8, or whatever a byte order mark says. UTF-16 without one shows by the zeros in its ASCII.
pub fn decode(bytes: &[u8]) -> String {
    decode_counting(bytes).0
}

/// Also about how many characters could not be decoded, and were replaced.
pub fn decode_counting(bytes: &[u8]) -> (String, usize) {
    let start = &bytes.as_chunks::<2>().0[..(bytes.len() / 2).min(1000)];
    let zeros_at = |half: usize| start.iter().filter(|pair| pair[half] == 0 && pair[1 - half] != 0).count();
    let encoding = match (zeros_at(0), zeros_at(1)) {
        (first, second) if first.max(second) <= start.len() / 10 => encoding_rs::UTF_8,
        (first, second) if first > second => encoding_rs::UTF_16BE,
        _ => encoding_rs::UTF_16LE,
    };
    let (text, _, has_errors) = encoding.decode(bytes);
    let replaced = if has_errors { text.matches(char::REPLACEMENT_CHARACTER).count() } else { 0 };
    (text.into_owned(), replaced)
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    toml::from_str(&read_text(path)?).with_context(|| path.display().to_string())
}
