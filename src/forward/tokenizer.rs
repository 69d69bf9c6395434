//! Text into tokens, with the vocabulary in a model's metadata.

use std::collections::HashSet;

use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::digits::Digits;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{AddedToken, PreTokenizerWrapper, SplitDelimiterBehavior, Tokenizer as Library};

use crate::arch::vocabulary::{PRE_TOKENIZERS, SPACE_MARK, token_type};
use crate::error::{Error, Result, bail, error};
use crate::model::{Metadata, Model, Value};
use crate::text::printable;

pub struct Tokenizer {
    library: Library,
    /// For SentencePiece, which marks spaces: what comes before the text.
    prefix: Option<&'static str>,
    pub start: Option<u32>,
}

impl Tokenizer {
    pub fn of(model: &Model) -> Result<Self> {
        let metadata = model.metadata();
        let tokens: Vec<_> = metadata
            .array("tokenizer.ggml.tokens")
            .ok_or_else(|| error!(Unsupported, "it has no vocabulary"))?
            .texts()
            .collect();
        let has_prefix = metadata.get("tokenizer.ggml.add_space_prefix") != Some(&Value::Bool(false));
        let (tokenizer, prefix) = match metadata.text("tokenizer.ggml.model").unwrap_or_default() {
            "gpt2" => (byte_level(metadata, &tokens), None),
            "llama" => (sentencepiece(metadata, &tokens), Some(if has_prefix { " " } else { "" })),
            other => bail!(
                Unsupported,
                "its vocabulary is of the kind {other:?}, and qtool has byte-level BPE and SentencePiece"
            ),
        };
        let mut tokenizer = tokenizer.map_err(reword)?;
        let types = metadata.array("tokenizer.ggml.token_type").into_iter().flat_map(|types| types.iter());
        let whole = tokens.iter().zip(types).filter(|(_, kind)| *kind == Value::I32(token_type::USER_DEFINED));
        tokenizer.add_tokens(whole.map(|(token, _)| AddedToken::from(token, false))).map_err(reword)?;
        Ok(Self { library: tokenizer, prefix, start: start_token(metadata) })
    }

    /// As in llama.cpp's programs, the names of control tokens in the text are plain text.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        let marked = self.prefix.map(|prefix| [prefix, text].concat().replace(' ', SPACE_MARK));
        Ok(self.library.encode_fast(marked.as_deref().unwrap_or(text), false).map_err(reword)?.get_ids().to_vec())
    }
}

fn reword(error: tokenizers::Error) -> Error {
    error!(Unsupported, "its vocabulary: {}", printable(error.to_string().as_bytes()))
}

/// The token that every chunk begins with, if the model expects one.
fn start_token(metadata: &Metadata) -> Option<u32> {
    let is_sentencepiece = metadata.text("tokenizer.ggml.model") == Some("llama");
    // Where the key is missing, llama.cpp adds one for these.
    let by_default = is_sentencepiece || matches!(metadata.text("tokenizer.ggml.pre"), Some("llama-bpe" | "tekken"));
    let is_added = metadata.get("tokenizer.ggml.add_bos_token").map_or(by_default, |on| *on == Value::Bool(true));
    let id = metadata.get("tokenizer.ggml.bos_token_id").and_then(Value::as_u64).map(|id| id as u32);
    id.or(is_sentencepiece.then_some(1)).filter(|_| is_added)
}

fn byte_level(metadata: &Metadata, tokens: &[String]) -> tokenizers::Result<Library> {
    let name = metadata.text("tokenizer.ggml.pre").unwrap_or_default();
    let pre = PRE_TOKENIZERS.iter().find(|known| known.names.contains(&name));
    let pre = pre.ok_or_else(|| format!("qtool does not know the pre-tokenizer {name:?}"))?;
    let pair = |merge: String| merge.split_once(' ').map(|(left, right)| (left.to_owned(), right.to_owned()));
    let merges = metadata.array("tokenizer.ggml.merges").ok_or("it has no merges")?.texts().filter_map(pair);
    let bpe = BPE::builder().vocab_and_merges(ids(tokens), merges.collect()).ignore_merges(pre.whole_words);

    let mut steps: Vec<PreTokenizerWrapper> = Vec::new();
    steps.extend(pre.single_digits.then(|| Digits::new(true).into()));
    if let Some(pattern) = pre.pattern {
        steps.push(Split::new(SplitPattern::Regex(pattern.into()), SplitDelimiterBehavior::Isolated, false)?.into());
    }
    steps.push(ByteLevel::new(false, false, pre.pattern.is_none()).into());
    let mut tokenizer = Library::new(bpe.build()?);
    tokenizer.with_pre_tokenizer(Some(Sequence::new(steps)));
    Ok(tokenizer)
}

/// SentencePiece joins whichever neighbours make the token with the best score. As merges, that is
/// every way of cutting a token in two, in the order of the scores.
fn sentencepiece(metadata: &Metadata, tokens: &[String]) -> tokenizers::Result<Library> {
    let scores = metadata.array("tokenizer.ggml.scores").into_iter().flat_map(|scores| scores.iter());
    let scores = scores.map(|score| score.as_f32().unwrap_or(0.0)).chain(std::iter::repeat(0.0));
    let mut by_score: Vec<_> = tokens.iter().zip(scores).collect();
    by_score.sort_by(|a, b| b.1.total_cmp(&a.1));
    let known: HashSet<_> = tokens.iter().map(String::as_str).collect();
    let cuts =
        by_score.iter().flat_map(|(token, _)| token.char_indices().skip(1).take(256).map(|(at, _)| token.split_at(at)));
    let merges = cuts.filter(|(left, right)| known.contains(left) && known.contains(right));
    let merges = merges.map(|(left, right)| (left.to_owned(), right.to_owned())).collect();
    Ok(Library::new(BPE::builder().vocab_and_merges(ids(tokens), merges).byte_fallback(true).build()?))
}

fn ids(tokens: &[String]) -> Vocab {
    tokens.iter().cloned().zip(0..).collect()
}
