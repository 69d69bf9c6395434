//! Reading the small files that people write for qtool: manifests, shaders, tolerances, rules, text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::base::text::size;
use crate::error::{Context, Result, ensure};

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
    decode(&read(path)?).context(path.display())
}

/// UTF-8, or whatever a byte order mark says.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    ensure!(
        !text.contains('\0'),
        Invalid,
        "it is not text in UTF-8, or in UTF-16 with a byte order mark: it has zero bytes in it"
    );
    ensure!(
        !has_errors,
        Invalid,
        "it is not UTF-8, or UTF-16 with a byte order mark; convert it, as with iconv -f cp1252 -t utf-8"
    );
    Ok(text.into_owned())
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    toml::from_str(&read_text(path)?).with_context(|| path.display().to_string())
}

pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}
