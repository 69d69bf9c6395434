//! The JSON files of a Hugging Face folder.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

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

/// Whether a setting is on, as Python would take it.
pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(entries) => !entries.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
    }
}

pub fn read_text(path: &Path) -> Result<String, ModelError> {
    let bytes = user_file::read_within(path, MAX_BYTES).map_err(|error| ModelError::new(path, error.into()))?;
    Ok(user_file::decode(&bytes))
}

/// Python writes `NaN` and `Infinity`, which are not JSON. As strings, they are refused by whatever needs a number.
fn without_python_constants(text: &str) -> std::borrow::Cow<'_, str> {
    let pattern = regex::Regex::new(r#""(?:[^"\\]|\\.)*"|(NaN|-?Infinity)"#).expect("the pattern is valid");
    let quoted = |found: &regex::Captures<'_>| match found.get(1) {
        Some(constant) => format!("{:?}", constant.as_str()),
        None => found[0].to_owned(),
    };
    let may_have_one = text.len() < 1 << 20 && (text.contains("NaN") || text.contains("Infinity"));
    if may_have_one { pattern.replace_all(text, quoted) } else { text.into() }
}
