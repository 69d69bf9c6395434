//! What the tokenizer that is saved beside an adapter changes in its model's: added tokens, special ones, and the chat template.

use std::path::Path;

use serde_json::Value as Json;

use super::templates::{self, SETTINGS};
use super::tokenizer_json::{self, Tokenizer};
use super::tokens::Token;
use super::{added, special};
use crate::arch::vocabulary::token_type;
use crate::error::{Result, ensure};
use crate::model::{Metadata, Value, json};

const TOKENS: &str = "tokenizer.ggml.tokens";
const TYPES: &str = "tokenizer.ggml.token_type";
const SCORES: &str = "tokenizer.ggml.scores";

/// `rows` is the number of rows in the merged model's embedding.
pub fn update_keys(folder: &Path, rows: usize, metadata: &mut Metadata) -> Result<()> {
    let settings: Json = json::read_if_present(&folder.join(SETTINGS))?.unwrap_or_default();
    templates::write_keys(folder, &settings, metadata)?;
    let Some(before) = metadata.array(TOKENS) else { return Ok(()) };
    let (mut texts, own) = (Vec::from_iter(before.texts()), before.len());
    let tokenizer: Option<Tokenizer> = json::read_if_present(&folder.join(tokenizer_json::FILE))?;
    let added = added::read(folder, tokenizer.as_ref().map_or(&[], |tokenizer| &tokenizer.added_tokens), &settings)?;
    let is_gemma4 = metadata.text("tokenizer.ggml.model") == Some("gemma4");
    let added = added.iter().filter(|token| token.id < rows).map(|token| (token.id, token.to_token(is_gemma4)));
    let added = Vec::from_iter(added.filter(|(id, token)| texts.get(*id) != Some(&token.text)));
    ensure!(
        rows <= own || !added.is_empty(),
        Invalid,
        "its embedding has rows for {rows} tokens, the model has {own}, and no tokenizer beside it names the others"
    );
    let is_padding = |kind: Value| kind == Value::I32(token_type::UNUSED);
    ensure!(
        metadata.array(TYPES).is_none_or(|types| types.iter().skip(rows).all(is_padding)),
        Invalid,
        "its embedding has rows for {rows} tokens, and the model uses {own}; it was made for another vocabulary"
    );

    let changes = Vec::from_iter((own..rows).map(|id| (id, Token::padding(id))).chain(added));
    type Field = fn(&Token) -> Value;
    let fields: [(&str, Field); 3] = [
        (TOKENS, |token| token.text.as_str().into()),
        (TYPES, |token| Value::I32(token.kind)),
        (SCORES, |token| Value::F32(token.score)),
    ];
    for (key, field) in fields {
        let Some(array) = metadata.array(key) else { continue };
        let mut values = Vec::from_iter(array.iter());
        values.resize(rows, field(&Token::padding(0)));
        changes.iter().for_each(|(id, token)| values[*id] = field(token));
        metadata.replace(key, Value::array(values));
    }
    texts.resize(rows, String::new());
    changes.into_iter().for_each(|(id, token)| texts[id] = token.text);

    let size_key = format!("{}.vocab_size", metadata.architecture());
    if metadata.get(&size_key).is_some() {
        metadata.replace(&size_key, Value::U32(rows as u32));
    }
    for (kind, key) in special::KINDS {
        if let Some(id) = special::named_in(&settings, kind).and_then(|text| texts.iter().rposition(|one| one == text))
        {
            metadata.replace(&format!("tokenizer.ggml.{key}_token_id"), Value::U32(id as u32));
        }
    }
    Ok(())
}
