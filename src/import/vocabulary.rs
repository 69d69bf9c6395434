//! From `tokenizer.json` and its companions to GGUF's `tokenizer.` keys.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value as Json;

use crate::arch::vocabulary::{PRE_TOKENIZERS, PreTokenizer, SPACE_MARK, token_type};
use crate::error::{Context, Error, Result, bail, ensure, error};
use crate::model::{Metadata, Value, json};

const FILE: &str = "tokenizer.json";
const SETTINGS: &str = "tokenizer_config.json";
const TEMPLATE: &str = "chat_template.jinja";
pub const FILES: [&str; 3] = [FILE, SETTINGS, TEMPLATE];
const MAX_TOKENS: usize = 1 << 22;

#[derive(Deserialize)]
struct Tokenizer {
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Json,
    #[serde(default)]
    pre_tokenizer: Json,
    #[serde(default)]
    post_processor: Json,
    model: Bpe,
}

#[derive(Deserialize)]
struct AddedToken {
    id: usize,
    content: String,
    #[serde(default)]
    special: bool,
}

#[derive(Deserialize)]
struct Bpe {
    /// Other kinds of model have a list here, or no merges.
    vocab: Json,
    merges: Option<Vec<Merge>>,
    unk_token: Option<String>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair([String; 2]),
}

/// `size` is the number of rows in the embedding.
pub fn write_keys(folder: &Path, config: &Json, size: usize, metadata: &mut Metadata) -> Result<()> {
    let tokenizer: Tokenizer = json::read_if_present(&folder.join(FILE))?.ok_or_else(|| {
        error!(Unsupported, "it has no tokenizer.json; transformers writes one with AutoTokenizer's save_pretrained")
    })?;
    let settings: Json = json::read_if_present(&folder.join(SETTINGS))?.unwrap_or_default();
    let tokens = tokenizer.write_vocabulary(size, metadata).context(FILE)?;

    for (kind, key) in [("bos", "bos"), ("eos", "eos"), ("unk", "unknown"), ("pad", "padding")] {
        let named = &settings[format!("{kind}_token")];
        let text = named.as_str().or(named["content"].as_str());
        let id = text.and_then(|text| tokens.iter().position(|token| token == text));
        // Where a config lists several, the first is the one to stop at or to pad with.
        let configured = &config[format!("{kind}_token_id")];
        if let Some(id) =
            id.or(configured.as_u64().or(configured[0].as_u64()).map(|id| id as usize)).filter(|&id| id < size)
        {
            metadata.set(&format!("tokenizer.ggml.{key}_token_id"), Value::U32(id as u32));
        }
    }
    let template =
        steps(&tokenizer.post_processor, "processors").into_iter().find_map(|step| step["single"].as_array());
    for (key, piece) in [
        ("add_bos_token", template.and_then(|all| all.first())),
        ("add_eos_token", template.and_then(|all| all.last())),
    ] {
        let is_added = settings[key].as_bool().unwrap_or(piece.is_some_and(|piece| piece["SpecialToken"].is_object()));
        metadata.set(&format!("tokenizer.ggml.{key}"), Value::Bool(is_added));
    }
    write_chat_templates(folder, &settings, metadata)
}

impl Tokenizer {
    fn write_vocabulary(&self, size: usize, metadata: &mut Metadata) -> Result<Vec<String>> {
        let merges = self.model.merges.as_ref().ok_or_else(|| error!(Unsupported, "it is not a BPE vocabulary"))?;
        let pairs = merges.iter().map(|merge| match merge {
            Merge::Joined(pair) => pair.split_once(' ').unwrap_or((pair, "")),
            Merge::Pair([left, right]) => (left.as_str(), right.as_str()),
        });
        let (tokens, types) = self.tokens(size)?;
        if self.model.byte_fallback {
            metadata.set("tokenizer.ggml.model", "llama".into());
            metadata.set("tokenizer.ggml.pre", "default".into());
            metadata.set("tokenizer.ggml.add_space_prefix", Value::Bool(self.adds_space_prefix()?));
            // llama.cpp joins the pair that makes the token with the best score, which these keep the first merge.
            let mut ranks = HashMap::new();
            for (rank, (left, right)) in pairs.enumerate() {
                ranks.entry(format!("{left}{right}")).or_insert(rank);
            }
            let score = |token| Value::F32(-(*ranks.get(token).unwrap_or(&merges.len()) as f32));
            metadata.set("tokenizer.ggml.scores", Value::array(tokens.iter().map(score)));
        } else {
            metadata.set("tokenizer.ggml.model", "gpt2".into());
            metadata.set("tokenizer.ggml.pre", self.byte_level_kind()?.names[0].into());
            let joined = pairs.map(|(left, right)| Value::String(format!("{left} {right}").into()));
            metadata.set("tokenizer.ggml.merges", Value::array(joined));
        }
        metadata.set("tokenizer.ggml.tokens", Value::array(tokens.iter().map(|token| token.as_str().into())));
        metadata.set("tokenizer.ggml.token_type", Value::array(types.into_iter().map(Value::I32)));
        Ok(tokens)
    }

    /// Each row's token and its type. Embeddings are often padded beyond the vocabulary.
    fn tokens(&self, size: usize) -> Result<(Vec<String>, Vec<i32>)> {
        ensure!(size <= MAX_TOKENS, Unsupported, "the embedding has {size} rows, and the limit is {MAX_TOKENS}");
        let mut rows: Vec<_> = (0..size).map(|id| (format!("[PAD{id}]"), token_type::UNUSED)).collect();
        let vocabulary =
            self.model.vocab.as_object().ok_or_else(|| error!(Unsupported, "it is not a BPE vocabulary"))?;
        let ordinary = vocabulary.iter().map(|(text, id)| {
            let is_byte = self.model.byte_fallback && text.len() == 6 && text.starts_with("<0x") && text.ends_with('>');
            (
                id.as_u64().map_or(usize::MAX, |id| id as usize),
                text,
                if is_byte { token_type::BYTE } else { token_type::NORMAL },
            )
        });
        let added = self.added_tokens.iter().map(|AddedToken { id, content, special }| {
            let kind = match special {
                _ if self.model.unk_token.as_ref() == Some(content) => token_type::UNKNOWN,
                true => token_type::CONTROL,
                false => token_type::USER_DEFINED,
            };
            (*id, content, kind)
        });
        for (id, text, kind) in ordinary.chain(added) {
            let row = rows.get_mut(id);
            *row.ok_or_else(|| error!(Unsupported, "token {text:?} is beyond the embedding's {size} rows"))? =
                (text.clone(), kind);
        }
        Ok(rows.into_iter().unzip())
    }

    fn byte_level_kind(&self) -> Result<&'static PreTokenizer> {
        let splits = steps(&self.pre_tokenizer, "pretokenizers");
        let is_byte_level = |step: &Json, with_pattern: bool| {
            step["type"] == "ByteLevel"
                && step["add_prefix_space"] != true
                && (step["use_regex"] != false) == with_pattern
        };
        let is_it = |known: &&PreTokenizer| match (&splits[..], known.pattern) {
            _ if known.whole_words != self.model.ignore_merges => false,
            ([bytes], None) => !known.single_digits && is_byte_level(bytes, true),
            ([digits, bytes], None) => {
                known.single_digits && digits["individual_digits"] == true && is_byte_level(bytes, true)
            }
            ([split, bytes], Some(pattern)) => {
                split["pattern"]["Regex"] == pattern && split["behavior"] == "Isolated" && is_byte_level(bytes, false)
            }
            _ => false,
        };
        // llama.cpp normalises nothing. Qwen's NFC changes no text that is typed in the usual way.
        let keeps_text = steps(&self.normalizer, "normalizers").iter().all(|step| step["type"] == "NFC");
        PRE_TOKENIZERS.iter().find(is_it).filter(|_| keeps_text).ok_or_else(|| self.unknown())
    }

    /// For a SentencePiece-style vocabulary, whose only step is to mark spaces.
    fn adds_space_prefix(&self) -> Result<bool> {
        let (mut adds_prefix, mut marks_spaces) = (false, false);
        for step in [steps(&self.normalizer, "normalizers"), steps(&self.pre_tokenizer, "pretokenizers")].concat() {
            match step["type"].as_str() {
                Some("Prepend") if step["prepend"] == SPACE_MARK => adds_prefix = true,
                Some("Replace") if step["pattern"]["String"] == " " && step["content"] == SPACE_MARK => {
                    marks_spaces = true
                }
                Some("Metaspace") if step["replacement"] == SPACE_MARK => {
                    adds_prefix |= step["prepend_scheme"] != "never" && step["add_prefix_space"] != false;
                    marks_spaces = true;
                }
                _ => return Err(self.unknown()),
            }
        }
        if marks_spaces { Ok(adds_prefix) } else { Err(self.unknown()) }
    }

    fn unknown(&self) -> Error {
        let known: Vec<_> = PRE_TOKENIZERS.iter().map(|known| known.names[0]).collect();
        error!(
            Unsupported,
            "its pre-tokenizer is not one that qtool knows ({}, SentencePiece), and a guess would give wrong tokens",
            known.join(", ")
        )
    }
}

/// A pipeline stage as a list: nothing, one step, or a `Sequence` of them under `key`.
fn steps<'a>(stage: &'a Json, key: &str) -> Vec<&'a Json> {
    match stage[key].as_array() {
        Some(sequence) => sequence.iter().flat_map(|step| steps(step, key)).collect(),
        None if stage.is_null() => Vec::new(),
        None => vec![stage],
    }
}

fn write_chat_templates(folder: &Path, settings: &Json, metadata: &mut Metadata) -> Result<()> {
    const KEY: &str = "tokenizer.chat_template";
    let mut others = Vec::new();
    for entry in settings["chat_template"].as_array().into_iter().flatten() {
        match (entry["name"].as_str(), entry["template"].as_str()) {
            (Some("default"), Some(template)) => metadata.set(KEY, template.into()),
            (Some(name), Some(template)) => {
                let name = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
                metadata.set(&format!("{KEY}.{name}"), template.into());
                others.push(name.as_str().into());
            }
            _ => bail!(Unsupported, "tokenizer_config.json: a chat template has no name or no text"),
        }
    }
    if !others.is_empty() {
        metadata.set("tokenizer.chat_templates", Value::array(others));
    }
    let own_file = folder.join(TEMPLATE);
    if own_file.exists() {
        let template = json::read_text(&own_file)?.replace("\r\n", "\n");
        ensure!(!template.trim().is_empty(), Unsupported, "{TEMPLATE} is empty; download it again, or remove it");
        metadata.set(KEY, template.as_str().into());
    } else if let Some(template) = settings["chat_template"].as_str() {
        metadata.set(KEY, template.into());
    }
    Ok(())
}
