//! From a folder's tokenizer files to GGUF's `tokenizer.` keys.

mod native;
mod special;
mod templates;
mod tokenizer_json;
mod tokens;

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value as Json;
use templates::SETTINGS;
use tokens::{AddedToken, Kind, Token, Vocabulary};

use super::description::GENERATION;
use crate::arch::Conversion;
use crate::arch::vocabulary::{SPACE_MARK, token_type};
use crate::error::{Context, Result, ensure, error};
use crate::model::{Value, json};
use crate::text::{listing, plural};

const ADDED: &str = "added_tokens.json";

#[rustfmt::skip]
pub const FILES: [&str; 10] = [
    tokenizer_json::FILE, SETTINGS, ADDED, special::FILE, templates::JINJA, templates::JSON,
    native::SENTENCEPIECE, native::TIKTOKEN, native::VOCABULARY, native::MERGES,
];

const MAX_TOKENS: usize = 1 << 22;
/// What llama.cpp's converter gives the tokens that no merge makes.
const ADDED_SCORE: f32 = -1000.0;
const PADDING_SCORE: f32 = -10000.0;

/// llama.cpp's parser of Gemma 4's replies has to see these, and it hides control tokens.
const SHOWN_IN_GEMMA4: [&str; 7] =
    ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", "<|\"|>"];

/// `size` is the number of rows in the embedding.
pub fn write_keys(folder: &Path, size: usize, conversion: &mut Conversion) -> Result<()> {
    ensure!(size <= MAX_TOKENS, Unsupported, "the embedding has {size} rows, and the limit is {MAX_TOKENS}");
    let settings: Json = json::read_if_present(&folder.join(SETTINGS))?.unwrap_or_default();
    let tokenizer: Option<tokenizer_json::Tokenizer> = json::read_if_present(&folder.join(tokenizer_json::FILE))?;
    let is_gemma4 = conversion.vocabulary.is_gemma4;
    // SentencePiece's own file has the true scores, where tokenizer.json has only an order of merges.
    let prefers_native = tokenizer.as_ref().is_none_or(|tokenizer| tokenizer.marks_spaces() && !is_gemma4);
    let vocabulary = match &tokenizer {
        Some(tokenizer) if !prefers_native || !folder.join(native::SENTENCEPIECE).exists() => {
            tokenizer.vocabulary().context(tokenizer_json::FILE)?
        }
        _ => native::read(folder, &settings, &conversion.config)?,
    };
    let Vocabulary { file, kind, tokens, merges } = vocabulary;
    let is_gemma4 = is_gemma4 && matches!(kind, Kind::SentencePiece { .. });
    conversion.vocabulary.is_gemma4 = is_gemma4;
    let added = added_tokens(folder, tokenizer.as_ref().map_or(&[], |tokenizer| &tokenizer.added_tokens), &settings)?;
    let tokens = by_row(tokens, added, size, conversion).context(file)?;

    let metadata = &mut conversion.metadata;
    let mut set = |key: &str, value| metadata.set(&format!("tokenizer.ggml.{key}"), value);
    let scores = |score: fn(&Token) -> f32| Value::array(tokens.iter().map(|token| Value::F32(score(token))));
    let merges = Value::array(merges.iter().map(|merge| merge.as_str().into()));
    match kind {
        Kind::ByteLevel(known) => {
            let own_name = conversion.vocabulary.pre_tokenizer.filter(|name| known.names.contains(name));
            set("model", "gpt2".into());
            set("pre", own_name.unwrap_or(known.names[0]).into());
            set("merges", merges);
        }
        Kind::SentencePiece { .. } if is_gemma4 => {
            ensure!(file == tokenizer_json::FILE, Unsupported, "it has no tokenizer.json, which Gemma 4 needs");
            set("model", "gemma4".into());
            set("add_space_prefix", Value::Bool(false));
            set("merges", merges);
            set("scores", scores(|_| ADDED_SCORE));
            let generation: Json = json::read_if_present(&folder.join(GENERATION))?.unwrap_or_default();
            if let Ok(ids @ [_, ..]) = Vec::<i32>::deserialize(&generation["suppress_tokens"]).as_deref() {
                set("suppress_tokens", Value::array(ids.iter().copied().map(Value::I32)));
            }
        }
        Kind::SentencePiece { adds_space_prefix } => {
            set("model", "llama".into());
            set("pre", "default".into());
            set("add_space_prefix", Value::Bool(settings["add_prefix_space"].as_bool().unwrap_or(adds_space_prefix)));
            set("scores", scores(|token| token.score));
        }
    }
    set("tokens", Value::array(tokens.iter().map(|token| token.text.as_str().into())));
    set("token_type", Value::array(tokens.iter().map(|token| Value::I32(token.kind))));
    if tokenizer.as_ref().is_some_and(tokenizer_json::Tokenizer::composes_characters) {
        set("normalizer.nfc", Value::Bool(true));
    }
    settings["clean_up_tokenization_spaces"].as_bool().inspect(|&cleans| set("clean_spaces", Value::Bool(cleans)));

    let surroundings = match &tokenizer {
        Some(tokenizer) => tokenizer.surroundings(),
        None => special::Surroundings { adds_start_by_default: file == native::SENTENCEPIECE, ..Default::default() },
    };
    special::write_keys(folder, &settings, surroundings, &tokens, conversion)?;
    templates::write_keys(folder, &settings, &mut conversion.metadata)
}

/// From every file that lists them. For one id, the settings win over tokenizer.json, and that over the oldest file.
fn added_tokens(folder: &Path, in_tokenizer: &[AddedToken], settings: &Json) -> Result<Vec<AddedToken>> {
    let oldest: BTreeMap<String, usize> = json::read_if_present(&folder.join(ADDED))?.unwrap_or_default();
    let oldest = oldest.into_iter().map(|(content, id)| AddedToken { id, content, special: false });
    let in_settings = Option::<BTreeMap<usize, AddedToken>>::deserialize(&settings["added_tokens_decoder"]);
    let in_settings = in_settings.map_err(|cause| error!(Damaged, "{SETTINGS}: added_tokens_decoder: {cause}"))?;
    let in_settings = in_settings.into_iter().flatten().map(|(id, token)| AddedToken { id, ..token });
    let all = oldest.chain(in_tokenizer.iter().cloned()).chain(in_settings);
    Ok(all.map(|token| (token.id, token)).collect::<BTreeMap<_, _>>().into_values().collect())
}

/// A token for each row. Embeddings are often padded beyond the vocabulary.
fn by_row(
    own: Vec<(usize, Token)>,
    added: Vec<AddedToken>,
    size: usize,
    conversion: &mut Conversion,
) -> Result<Vec<Token>> {
    let padding = |id| Token { text: format!("[PAD{id}]"), kind: token_type::UNUSED, score: PADDING_SCORE };
    let mut rows: Vec<_> = (0..size).map(padding).collect();
    let (added, beyond): (Vec<_>, Vec<_>) = added.into_iter().partition(|token| token.id < size);
    for (id, token) in own.into_iter().filter(|(id, _)| *id < size || beyond.iter().all(|added| added.id != *id)) {
        ensure!(id < size, Unsupported, "token {:?} is beyond the embedding's {size} rows", token.text);
        rows[id] = token;
    }
    for AddedToken { id, content, special } in added {
        let (text, kind) = match conversion.vocabulary.is_gemma4 {
            true if SHOWN_IN_GEMMA4.contains(&&*content) => (content, token_type::USER_DEFINED),
            _ if special || looks_special(&content) => (content, token_type::CONTROL),
            true => (content, token_type::USER_DEFINED),
            // llama.cpp looks for these in the text before it marks spaces.
            false => (content.replace(SPACE_MARK, " "), token_type::USER_DEFINED),
        };
        rows[id] = Token { text, kind, score: ADDED_SCORE };
    }
    if !beyond.is_empty() {
        let (count, names) =
            (plural(beyond.len(), "added token"), beyond.iter().map(|token| format!("{:?}", token.content)));
        conversion.warnings.push(format!("the embedding has no row for {count}, left out: {}", listing(names, 3)));
    }
    Ok(rows)
}

/// Many models leave such tokens unmarked, and llama.cpp's converter makes them control tokens all the same.
fn looks_special(token: &str) -> bool {
    let is_between = |(start, end): &(&str, &str)| token.starts_with(start) && token.ends_with(end);
    ["<pad>", "<mask>", "<2mass>", "[@BOS@]"].contains(&token)
        || [("<|", "|>"), ("<｜", "｜>"), ("<unused", ">")].iter().any(is_between)
}
