//! Mistral's own vocabulary file. Its special tokens come first, and then tokens by rank, as in tiktoken.

use std::path::Path;

use base64::prelude::*;
use serde::Deserialize;

use super::native::{self, MAX_TOKEN_BYTES};
use super::tokens::{Kind, Token, Vocabulary};
use crate::arch::vocabulary::{PreTokenizer, token_type};
use crate::error::{Result, ensure, error};
use crate::model::json;

pub const FILE: &str = "tekken.json";
/// What mistral-common gives the files that list none.
#[rustfmt::skip]
const USUAL_SPECIAL_TOKENS: [&str; 20] = [
    "<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]",
    "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]",
];
/// Its files have no settings for these.
pub const START_AND_END: &[(&str, &str)] =
    &[("unknown", "<unk>"), ("bos", "<s>"), ("eos", "</s>"), ("padding", "<pad>")];

#[derive(Deserialize)]
pub struct Tekken {
    config: Config,
    vocab: Vec<Ranked>,
    special_tokens: Option<Vec<Special>>,
}

#[derive(Deserialize)]
struct Config {
    pattern: String,
    default_vocab_size: usize,
    default_num_special_tokens: u16,
}

#[derive(Deserialize)]
struct Ranked {
    rank: u32,
    token_bytes: String,
}

#[derive(Deserialize)]
struct Special {
    rank: usize,
    token_str: String,
}

impl Tekken {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        Ok(json::read_if_present(&folder.join(FILE))?)
    }

    pub fn pre_tokenizer(&self) -> Result<&'static PreTokenizer> {
        let known = PreTokenizer::named("tekken").expect("it is in the table");
        ensure!(
            known.patterns == [&self.config.pattern],
            Unsupported,
            "{FILE}: its pattern is not one that qtool knows"
        );
        Ok(known)
    }

    pub(super) fn vocabulary(&self) -> Result<Vocabulary> {
        let (size, special) = (self.config.default_vocab_size, usize::from(self.config.default_num_special_tokens));
        let decode = |Ranked { rank, token_bytes }: &Ranked| {
            let bytes = BASE64_STANDARD.decode(token_bytes).ok().filter(|bytes| bytes.len() <= MAX_TOKEN_BYTES);
            Ok((
                bytes.ok_or_else(|| error!(Damaged, "{FILE}: token {rank} is not in base64"))?,
                *rank as usize + special,
            ))
        };
        // The file has more tokens than its models use.
        let used = self.vocab.iter().filter(|token| token.rank as usize + special < size);
        let kind = Kind::ByteLevel(self.pre_tokenizer()?);
        let mut vocabulary = native::from_ranks(FILE, &used.map(decode).collect::<Result<Vec<_>>>()?, kind);
        for id in 0..special {
            let text = match &self.special_tokens {
                Some(listed) => listed.iter().find(|token| token.rank == id).map(|token| token.token_str.as_str()),
                None => USUAL_SPECIAL_TOKENS.get(id).copied(),
            };
            let text = text.map_or_else(|| format!("<SPECIAL_{id}>"), String::from);
            vocabulary.tokens.push((id, Token { text, kind: token_type::CONTROL, score: 0.0 }));
        }
        Ok(vocabulary)
    }
}
