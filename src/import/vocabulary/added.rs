//! The tokens that are added to a vocabulary, and matched whole.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value as Json;

use super::templates::SETTINGS;
use super::tokens::{ADDED_SCORE, AddedToken, Token};
use crate::arch::vocabulary::{SPACE_MARK, token_type};
use crate::error::{Result, error};
use crate::model::json;

pub const FILE: &str = "added_tokens.json";
/// llama.cpp's parser of Gemma 4's replies has to see these, and it hides control tokens.
const SHOWN_IN_GEMMA4: [&str; 7] =
    ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", "<|\"|>"];

/// From every file that lists them. For one id, the settings win over tokenizer.json, and that over the oldest file.
pub fn read(folder: &Path, in_tokenizer: &[AddedToken], settings: &Json) -> Result<Vec<AddedToken>> {
    let oldest: BTreeMap<String, usize> = json::read_if_present(&folder.join(FILE))?.unwrap_or_default();
    let oldest = oldest.into_iter().map(|(content, id)| AddedToken { id, content, special: false });
    let in_settings = Option::<BTreeMap<usize, AddedToken>>::deserialize(&settings["added_tokens_decoder"]);
    let in_settings = in_settings.map_err(|cause| error!(Damaged, "{SETTINGS}: added_tokens_decoder: {cause}"))?;
    let in_settings = in_settings.into_iter().flatten().map(|(id, token)| AddedToken { id, ..token });
    let all = oldest.chain(in_tokenizer.iter().cloned()).chain(in_settings);
    Ok(all.map(|token| (token.id, token)).collect::<BTreeMap<_, _>>().into_values().collect())
}

impl AddedToken {
    pub fn to_token(&self, is_gemma4: bool) -> Token {
        let content = self.content.clone();
        let (text, kind) = match is_gemma4 {
            true if SHOWN_IN_GEMMA4.contains(&&*content) => (content, token_type::USER_DEFINED),
            _ if self.special || looks_special(&content) => (content, token_type::CONTROL),
            true => (content, token_type::USER_DEFINED),
            // llama.cpp looks for these in the text before it marks spaces.
            false => (content.replace(SPACE_MARK, " "), token_type::USER_DEFINED),
        };
        Token { text, kind, score: ADDED_SCORE }
    }
}

/// Many models leave such tokens unmarked, and llama.cpp's converter makes them control tokens all the same.
fn looks_special(token: &str) -> bool {
    let is_between = |(start, end): &(&str, &str)| token.starts_with(start) && token.ends_with(end);
    ["<pad>", "<mask>", "<2mass>", "[@BOS@]"].contains(&token)
        || [("<|", "|>"), ("<｜", "｜>"), ("<unused", ">")].iter().any(is_between)
}
