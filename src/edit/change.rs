//! One change to a model's keys, from the text that a user gives for it.

use std::path::PathBuf;

use serde_json::Value as Json;

use crate::arch::keys::{Expected, is_layout, is_token_id};
use crate::error::{Context, Result, bail, ensure, error};
use crate::model::{Array, Metadata, Value, ValueType};
use crate::text::printable;
use crate::{names, user_file};

const TOKENS: &str = "tokenizer.ggml.tokens";
const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";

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

impl Change {
    pub fn apply(&self, metadata: &mut Metadata) -> Result<Difference> {
        match self {
            Self::Set { key, text } => set(metadata, key, text),
            Self::SetFromFile { key, path } => {
                let (text, replaced) = user_file::decode_counting(&user_file::read(path)?);
                ensure!(replaced == 0, Invalid, "{} is not text in UTF-8 or UTF-16", path.display());
                set(metadata, key, &text.replace("\r\n", "\n"))
            }
            Self::Remove(key) => {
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
            Self::TokenText { token, text } => set_element(metadata, TOKENS, token, text.as_str().into()),
            Self::TokenType { token, kind } => set_element(metadata, TOKEN_TYPES, token, Value::I32(*kind)),
        }
    }
}

fn set(metadata: &mut Metadata, key: &str, text: &str) -> Result<Difference> {
    let key = full_key(metadata, key)?;
    let (before, expected) = (metadata.get(&key).cloned(), Expected::of(&key, metadata.architecture()));
    let after = match is_token_id(&key) {
        true => token_id(metadata, text).map(|id| Value::U32(id as u32)),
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
        (Some(Expected::ByLayer), _) => (Some(ValueType::U32), list.is_some()),
        (Some(expected), _) => (Some(expected.scalar()), matches!(expected, Expected::Many(_))),
        (None, Some(Value::Array(array))) => (Some(array.element_type()), true),
        (None, Some(value)) => (Some(value.value_type()), false),
        (None, None) => (None, list.is_some()),
    };
    let elements = match list.filter(|_| is_array) {
        Some(list) => list,
        None if is_array => bail!(Invalid, "it is an array; write it in JSON, as in [1, 2] or [\"en\", \"fr\"]"),
        None if kind == Some(ValueType::String) => vec![text.into()],
        None => vec![serde_json::from_str(text).unwrap_or(text.into())],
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

fn array<'a>(metadata: &'a Metadata, key: &str) -> Result<&'a Array> {
    metadata.array(key).ok_or_else(|| error!(Invalid, "the file has no {key}"))
}

/// A number is an id.
fn token_id(metadata: &Metadata, token: &str) -> Result<usize> {
    let (tokens, text) = (array(metadata, TOKENS)?, Value::from(token));
    match token.trim().parse::<usize>() {
        Ok(id) if id < tokens.len() => Ok(id),
        Ok(id) => bail!(Invalid, "there is no token {id}: the vocabulary has {}", tokens.len()),
        Err(_) => (tokens.iter().position(|one| one == text))
            .ok_or_else(|| error!(Invalid, "no token has the text \"{}\"", printable(token.as_bytes()))),
    }
}

fn set_element(metadata: &mut Metadata, key: &str, token: &str, after: Value) -> Result<Difference> {
    let (id, mut elements) = (token_id(metadata, token)?, Vec::from_iter(array(metadata, key)?.iter()));
    let place = elements.get_mut(id).filter(|before| before.value_type() == after.value_type());
    let place = place.ok_or_else(|| error!(Damaged, "{key} has no {} for token {id}", after.describe_type()))?;
    let before = std::mem::replace(place, after.clone());
    metadata.replace(key, Value::array(elements));
    Ok(Difference { key: format!("{key}[{id}]"), before: Some(before), after: Some(after) })
}
