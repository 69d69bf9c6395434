//! The JSON files of a Hugging Face folder.

use std::path::Path;

use jiter::serde::JiterDeserializer;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{ModelError, sniff};
use crate::base::text::printable;
use crate::base::user_file;

/// Ten times the largest `tokenizer.json` that is published.
const MAX_BYTES: u64 = 400_000_000;

/// Python writes `NaN` and `Infinity`, which are not JSON. In a [`Value`] they become strings, which whatever needs a number
/// refuses.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, ModelError> {
    let text = read_text(path)?;
    let mut parser = JiterDeserializer::new(text.as_bytes()).with_allow_inf_nan();
    let parsed = T::deserialize(&mut parser).and_then(|value| parser.finish().map(|()| value));
    parsed.map_err(|error| match text.trim_start() {
        json if json.starts_with(['{', '[']) => {
            ModelError::other(path, printable(error.description(text.as_bytes()).as_bytes()))
        }
        _ => ModelError::other(path, format!("it is not JSON, but {}", sniff::describe(text.as_bytes()))),
    })
}

pub fn read_if_present<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, ModelError> {
    if path.exists() { read(path).map(Some) } else { Ok(None) }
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
    user_file::decode(&bytes).map_err(|error| ModelError::other(path, error.to_string()))
}
