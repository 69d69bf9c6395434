//! The JSON files of a Hugging Face folder.

use std::path::Path;

use serde::de::DeserializeOwned;

use super::{ModelError, sniff};
use crate::text::printable;
use crate::user_file;

/// Ten times the largest `tokenizer.json` that is published.
const MAX_BYTES: u64 = 400_000_000;

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, ModelError> {
    let text = read_text(path)?;
    serde_json::from_str(&without_python_constants(&text)).map_err(|error| match text.trim_start() {
        json if json.starts_with(['{', '[']) => ModelError::other(path, printable(error.to_string().as_bytes())),
        _ => ModelError::other(path, format!("it is not JSON, but {}", sniff::describe(text.as_bytes()))),
    })
}

pub fn read_if_present<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, ModelError> {
    path.exists().then(|| read(path)).transpose()
}

pub fn read_text(path: &Path) -> Result<String, ModelError> {
    let bytes = user_file::read_within(path, MAX_BYTES).map_err(|error| ModelError::new(path, error.into()))?;
    Ok(user_file::decode(&bytes))
}

/// Python writes `NaN` and `Infinity`, which are not JSON, for settings that have no limit.
fn without_python_constants(text: &str) -> std::borrow::Cow<'_, str> {
    // Indented, a value ends its line, and no string can.
    let constant = regex_lite::Regex::new(r"(?m)(^| )(NaN|-?Infinity)(,?\r?)$").expect("the pattern is valid");
    if text.len() < 1 << 20 { constant.replace_all(text, "${1}null$3") } else { text.into() }
}
