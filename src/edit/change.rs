//! One change to a model's keys, from the text that a user gives for it.

use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::intent;
use super::tokens::{TOKEN_TYPES, TOKENS, Tokens};
use crate::arch::keys::{Expected, is_layout, is_token_id};
use crate::base::names;
use crate::base::text::printable;
use crate::base::user_file;
use crate::error::{Context, Result, bail, ensure, error};
use crate::model::{Metadata, Value, ValueType};

#[derive(Clone)]
pub enum Change {
    Set {
        key: String,
        text: String,
    },
    SetFromFile {
        key: String,
        path: PathBuf,
    },
    Remove(String),
    /// A token is named by its id or its text.
    TokenText {
        token: String,
        text: String,
    },
    TokenType {
        token: String,
        kind: i32,
    },
}

/// What a change did. An element of an array is named as `key[index]`.
pub struct Difference {
    pub key: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// In order. Returns the new keys, and what each change did.
pub fn apply_all(changes: &[Change], original: &Metadata) -> Result<(Metadata, Vec<Difference>)> {
    let (mut metadata, mut differences) = (original.clone(), Vec::new());
    let is_of_token = |change: &Change| matches!(change, Change::TokenText { .. } | Change::TokenType { .. });
    // The vocabulary is taken apart, and put together, once for each run of changes to it.
    for run in changes.chunk_by(|one, next| is_of_token(one) && is_of_token(next)) {
        let mut tokens = None;
        for change in run {
            let (key, token, after) = match change {
                Change::TokenText { token, text } => (TOKENS, token, text.as_str().into()),
                Change::TokenType { token, kind } => (TOKEN_TYPES, token, Value::I32(*kind)),
                Change::Set { key, text } => {
                    differences.push(set(&mut metadata, key, text)?);
                    continue;
                }
                Change::SetFromFile { key, path } => {
                    differences.push(set(&mut metadata, key, &read_value(path)?)?);
                    continue;
                }
                Change::Remove(key) => {
                    differences.push(remove(&mut metadata, key)?);
                    continue;
                }
            };
            let (id, before) = tokens.get_or_insert_with(|| Tokens::of(&metadata)).set(key, token, after.clone())?;
            differences.push(Difference { key: format!("{key}[{id}]"), before: Some(before), after: Some(after) });
        }
        if let Some(tokens) = tokens {
            tokens.store(&mut metadata);
        }
    }
    Ok((metadata, differences))
}

fn read_value(path: &Path) -> Result<String> {
    let text = user_file::read_text(path)?;
    Ok(text.replace("\r\n", "\n"))
}

fn remove(metadata: &mut Metadata, key: &str) -> Result<Difference> {
    let key = full_key(metadata, key)?;
    let known = Vec::from_iter(metadata.iter().map(|(key, _)| printable(key)));
    let key = match metadata.get(&key) {
        Some(_) => key,
        None => full_key(metadata, names::find("key", &key, known.iter().map(|key| (&**key, key)))?)?,
    };
    let before = metadata.get(&key).cloned();
    metadata.retain(|name| name != key.as_bytes());
    Ok(Difference { key, before, after: None })
}

fn set(metadata: &mut Metadata, key: &str, text: &str) -> Result<Difference> {
    let key = full_key(metadata, key)?;
    let (before, expected) = (metadata.get(&key).cloned(), Expected::of(&key, metadata.architecture()));
    if before.is_none() && expected.is_none() {
        intent::check_new_key(&key, metadata.architecture())?;
    }
    intent::check_text(&key, text).context(printable(key.as_bytes()))?;
    let after = match is_token_id(&key) {
        true => Tokens::of(metadata).id_of(text).map(|id| Value::U32(id as u32)),
        false => parse(text, before.as_ref(), expected),
    };
    let after = after.context(printable(key.as_bytes()))?;
    metadata.replace(&key, after.clone());
    Ok(Difference { key, before, after: Some(after) })
}

/// A key may be named by its end, as in `freq_base`.
fn full_key(metadata: &Metadata, typed: &str) -> Result<String> {
    let typed = typed.trim();
    let (ending, architecture) = (format!(".{typed}"), metadata.architecture());
    let mut matches =
        Vec::from_iter(metadata.iter().map(|(key, _)| printable(key)).filter(|key| key.ends_with(&ending)));
    if matches.is_empty() {
        let sections =
            [architecture, &format!("{architecture}.rope"), "tokenizer", "tokenizer.ggml", "general"].map(String::from);
        let known = sections.map(|section| section + &ending).into_iter();
        matches.extend(known.filter(|key| Expected::of(key, architecture).is_some()));
    }
    let key = match &matches[..] {
        _ if metadata.get(typed).is_some() => typed,
        [] => typed,
        [only] => only,
        several => bail!(Invalid, "{typed} could be {}; give the whole key", several.join(" or ")),
    };
    ensure!(!key.is_empty() && key.len() < 1 << 16, Invalid, "a key needs a name, of under 65536 bytes");
    ensure!(!is_layout(key), Invalid, "{key} says how the file is laid out, so changing it would spoil the file");
    Ok(key.into())
}

/// In the type that llama.cpp expects, or else the one that the key has, or else the plainest that holds the text.
fn parse(text: &str, before: Option<&Value>, expected: Option<Expected>) -> Result<Value> {
    let list = serde_json::from_str::<Vec<Json>>(text).ok();
    let (kind, is_array) = match (expected, before) {
        (Some(Expected::ByLayer), _) => {
            let has_flags = list.as_ref().is_some_and(|list| list.iter().any(Json::is_boolean));
            (Some(if has_flags { ValueType::Bool } else { ValueType::U32 }), list.is_some())
        }
        (Some(expected), _) => (Some(expected.scalar()), matches!(expected, Expected::Many(_))),
        (None, Some(Value::Array(array))) => (Some(array.element_type()), true),
        (None, Some(value)) => (Some(value.value_type()), false),
        (None, None) => (None, list.is_some()),
    };
    let elements = match list {
        Some(list) if is_array => list,
        None if is_array => bail!(Invalid, "it is an array; write it in JSON, as in [1, 2] or [\"en\", \"fr\"]"),
        _ if kind == Some(ValueType::String) => vec![text.into()],
        _ => vec![serde_json::from_str(text).unwrap_or(text.into())],
    };
    let texts =
        Vec::from_iter(elements.iter().map(|json| json.as_str().map_or_else(|| json.to_string(), String::from)));
    let kind = kind.unwrap_or_else(|| plainest_type(&elements));
    let value = |text: &String| {
        kind.parse(text)
            .ok_or_else(|| error!(Invalid, "it takes {}, and \"{}\" is none", kind.name(), printable(text.as_bytes())))
    };
    let mut values = texts.iter().map(value).collect::<Result<Vec<_>>>()?;
    Ok(if is_array { Value::array(values) } else { values.remove(0) })
}

fn plainest_type(elements: &[Json]) -> ValueType {
    let all_are_within =
        |low: i64, high: i64| elements.iter().all(|json| json.as_i64().is_some_and(|n| (low..=high).contains(&n)));
    match elements {
        [] => ValueType::String,
        _ if elements.iter().all(Json::is_boolean) => ValueType::Bool,
        [_] if all_are_within(0, u32::MAX.into()) => ValueType::U32,
        _ if all_are_within(i32::MIN.into(), i32::MAX.into()) => ValueType::I32,
        _ if all_are_within(i64::MIN, i64::MAX) => ValueType::I64,
        _ if elements.iter().all(Json::is_number) => ValueType::F32,
        _ => ValueType::String,
    }
}
