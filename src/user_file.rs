//! Reading the small files that people write for qtool: manifests, shaders, tolerances, baselines.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;

use crate::text::size;

const MAX_BYTES: u64 = 16_000_000;

pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let result = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    result.with_context(|| path.display().to_string())?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "{} is over {}, too large to be the right file",
        path.display(),
        size(MAX_BYTES)
    );
    Ok(bytes)
}

/// UTF-8, or whatever a byte order mark says.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read(path)?).0.into_owned())
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    toml::from_str(&read_text(path)?).with_context(|| path.display().to_string())
}
