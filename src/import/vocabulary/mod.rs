//! From a folder's tokenizer files to GGUF's `tokenizer.` keys.

mod adapted;
mod added;
mod native;
mod special;
mod tekken;
mod templates;
mod tokenizer_json;
mod tokens;

use std::path::Path;

pub use adapted::update_keys;
use serde::Deserialize;
use serde_json::Value as Json;
use tekken::Tekken;
use templates::SETTINGS;
use tokens::{ADDED_SCORE, AddedToken, Kind, Token, Vocabulary};

use super::description::GENERATION;
use crate::arch::Conversion;
use crate::arch::vocabulary::{PreTokenizer, token_type};
use crate::base::text::{listing, plural};
use crate::error::{Context, Result, ensure};
use crate::model::{Value, json};

#[rustfmt::skip]
pub const FILES: [&str; 11] = [
    tokenizer_json::FILE, SETTINGS, added::FILE, special::FILE, templates::JINJA, templates::JSON,
    native::SENTENCEPIECE, native::TIKTOKEN, native::VOCABULARY, native::MERGES, tekken::FILE,
];

const MAX_TOKENS: usize = 1 << 22;

/// `size` is the number of rows in the embedding.
pub fn write_keys(folder: &Path, size: usize, conversion: &mut Conversion) -> Result<()> {
    ensure!(size <= MAX_TOKENS, Unsupported, "the embedding has {size} rows, and the limit is {MAX_TOKENS}");
    let settings: Json = json::read_if_present(&folder.join(SETTINGS))?.unwrap_or_default();
    let mut tokenizer: Option<tokenizer_json::Tokenizer> = json::read_if_present(&folder.join(tokenizer_json::FILE))?;
    let is_gemma4 = conversion.vocabulary.is_gemma4;
    // SentencePiece's own file has the true scores, where tokenizer.json has only an order of merges.
    let prefers_native = tokenizer.as_ref().is_none_or(|tokenizer| tokenizer.marks_spaces() && !is_gemma4);
    let tekken = Tekken::read(folder)?;
    let vocabulary = match (&mut tokenizer, &tekken) {
        (Some(tokenizer), _) if !prefers_native || !folder.join(native::SENTENCEPIECE).exists() => {
            tokenizer.take_vocabulary().context(tokenizer_json::FILE)?
        }
        (None, Some(tekken)) => {
            conversion.vocabulary.special_tokens = tekken::START_AND_END;
            tekken.vocabulary()?
        }
        _ => native::read(folder, &settings, &conversion.config)?,
    };
    let Vocabulary { file, mut kind, tokens, merges } = vocabulary;
    // Some of Mistral's tokenizer.json files have Llama 3's pattern by mistake.
    match (&mut kind, &tekken) {
        (Kind::ByteLevel(known), Some(tekken)) => *known = tekken.pre_tokenizer()?,
        (Kind::ByteLevel(known), None) if settings["fix_mistral_regex"] == true => {
            *known = PreTokenizer::named("tekken").expect("it is in the table");
        }
        _ => {}
    }
    let is_gemma4 = is_gemma4 && matches!(kind, Kind::SentencePiece { .. });
    conversion.vocabulary.is_gemma4 = is_gemma4;
    let added = added::read(folder, tokenizer.as_ref().map_or(&[], |tokenizer| &tokenizer.added_tokens), &settings)?;
    let tokens = by_row(tokens, added, (size, &kind), conversion).context(file)?;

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
        Kind::WordPiece { lowercases, strips_accents } => {
            set("model", "bert".into());
            set("normalizer.lowercase", Value::Bool(lowercases));
            set("normalizer.strip_accents", Value::Bool(strips_accents));
        }
        Kind::Unigram { characters } => {
            set("model", "t5".into());
            set("pre", "default".into());
            set("scores", scores(|token| token.score));
            set("add_space_prefix", Value::Bool(true));
            set("remove_extra_whitespaces", Value::Bool(true));
            if !characters.is_empty() {
                set("precompiled_charsmap", Value::array(characters.into_iter().map(Value::U8)));
            }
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
        None => special::BosEos {
            adds_start_by_default: [native::SENTENCEPIECE, tekken::FILE].contains(&file),
            ..Default::default()
        },
    };
    special::write_keys(folder, &settings, surroundings, &tokens, conversion)?;
    templates::write_keys(folder, &settings, &mut conversion.metadata)
}

/// Whether the folder has a SentencePiece vocabulary only in the form of tokenizer.json.
pub fn lacks_sentencepiece_file(folder: &Path) -> bool {
    let tokenizer = || json::read::<tokenizer_json::Tokenizer>(&folder.join(tokenizer_json::FILE));
    !folder.join(native::SENTENCEPIECE).exists() && tokenizer().is_ok_and(|tokenizer| tokenizer.marks_spaces())
}

/// A token for each row. Embeddings are often padded beyond the vocabulary.
fn by_row(
    own: Vec<(usize, Token)>,
    added: Vec<AddedToken>,
    (size, kind): (usize, &Kind),
    conversion: &mut Conversion,
) -> Result<Vec<Token>> {
    let mut rows = Vec::from_iter((0..size).map(|_| None));
    let (added, beyond): (Vec<_>, Vec<_>) = added.into_iter().partition(|token| token.id < size);
    for (id, token) in own.into_iter().filter(|(id, _)| *id < size || beyond.iter().all(|added| added.id != *id)) {
        ensure!(id < size, Unsupported, "token {:?} is beyond the embedding's {size} rows", token.text);
        rows[id] = Some(token);
    }
    let mut rows =
        Vec::from_iter(rows.into_iter().enumerate().map(|(id, row)| row.unwrap_or_else(|| Token::padding(id))));
    for token in added {
        // A Unigram vocabulary lists its special tokens among the others, with their scores.
        let (own, new) = (&mut rows[token.id], token.to_token(conversion.vocabulary.is_gemma4));
        match kind {
            Kind::Unigram { .. } if own.kind == token_type::UNKNOWN => {}
            Kind::Unigram { .. } if own.text == new.text => own.kind = new.kind,
            _ => *own = new,
        }
    }
    if !beyond.is_empty() {
        let (count, names) =
            (plural(beyond.len(), "added token"), beyond.iter().map(|token| format!("{:?}", token.content)));
        conversion.warnings.push(format!("the embedding has no row for {count}, left out: {}", listing(names, 3)));
    }
    Ok(rows)
}
