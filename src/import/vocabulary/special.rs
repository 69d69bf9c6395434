//! Which tokens start, end and pad a text, and whether the first two are added to every one.

use std::path::Path;

use serde_json::Value as Json;

use super::tokens::Token;
use crate::arch::Conversion;
use crate::arch::vocabulary::token_type;
use crate::error::{Result, ensure};
use crate::model::{Value, json};

/// Older than the settings' own entries.
pub const FILE: &str = "special_tokens_map.json";

/// transformers' name for each kind, and GGUF's.
pub const KINDS: [(&str, &str); 6] =
    [("bos", "bos"), ("eos", "eos"), ("unk", "unknown"), ("sep", "seperator"), ("pad", "padding"), ("mask", "mask")];

/// What a tokenizer puts around every text.
#[derive(Default)]
pub struct BosEos {
    pub before: Vec<String>,
    /// Between the two texts of a pair.
    pub between: Vec<String>,
    pub after: Vec<String>,
    /// Whether it is known to add no more, whatever `add_bos_token` and `add_eos_token` say.
    pub adds_nothing_else: bool,
    pub adds_start_by_default: bool,
}

/// The text of the token that a file of settings gives for a kind.
pub fn named_in<'a>(file: &'a Json, kind: &str) -> Option<&'a str> {
    let entry = &file[format!("{kind}_token")];
    entry.as_str().or(entry["content"].as_str())
}

pub(super) fn write_keys(
    folder: &Path,
    settings: &Json,
    around: BosEos,
    tokens: &[Token],
    conversion: &mut Conversion,
) -> Result<()> {
    let BosEos { before, between, after, adds_nothing_else, adds_start_by_default } = around;
    ensure!(
        before.len() <= 1 && after.len() <= 1,
        Unsupported,
        "tokenizer.json: its post_processor adds {before:?} and {after:?}, and llama.cpp adds one token at each end"
    );
    let older: Json = json::read_if_present(&folder.join(FILE))?.unwrap_or_default();
    let id_of = |text: &str| tokens.iter().rposition(|token| token.text == text);
    let named = |kind: &str| {
        let in_file = |file: &Json| id_of(named_in(file, kind)?);
        // Where a config lists several, the first is the one to stop at or to pad with.
        let configured = &conversion.config[format!("{kind}_token_id")];
        let configured = configured.as_u64().or(configured[0].as_u64()).map(|id| id as usize);
        in_file(settings).or(configured.filter(|&id| id < tokens.len())).or(in_file(&older))
    };
    // Of the entries for a key, the last decides.
    let mut ids: Vec<_> = conversion.vocabulary.special_tokens.iter().map(|&(key, text)| (key, id_of(text))).collect();
    ids.push((
        "unknown",
        tokens.iter().position(|token| token.kind == token_type::UNKNOWN).filter(|_| !between.is_empty()),
    ));
    ids.extend(KINDS.map(|(kind, key)| (key, named(kind))));
    // llama.cpp can add only these two, so an end token that is displaced becomes the end of a turn.
    let [first, last] = [&before, &after].map(|added| id_of(added.first()?));
    ids.extend([
        ("bos", first),
        ("eos", last),
        ("eot", named("eos").filter(|&end| last.is_some_and(|last| last != end))),
    ]);
    // Between a pair llama.cpp puts the end token, and may put a separator after it.
    if let (Some(separator), Some(_)) = (between.last(), last) {
        ids.push(("seperator", id_of(separator)));
        conversion.metadata.set("tokenizer.ggml.add_sep_token", Value::Bool(between.len() > 1));
    }
    for (key, id) in ids.into_iter().filter_map(|(key, id)| Some((key, id?))) {
        conversion.metadata.set(&format!("tokenizer.ggml.{key}_token_id"), Value::U32(id as u32));
    }

    let adds_start = adds_start_by_default || conversion.vocabulary.is_gemma4;
    for (key, added, by_default) in [("add_bos_token", first, adds_start), ("add_eos_token", last, false)] {
        let is_added = added.is_some() || !adds_nothing_else && settings[key].as_bool().unwrap_or(by_default);
        conversion.metadata.set(&format!("tokenizer.ggml.{key}"), Value::Bool(is_added));
    }
    Ok(())
}
