//! Text into tokens, with the vocabulary in a model's metadata.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard};

use tokenizers::decoders::{self, byte_fallback::ByteFallback, fuse::Fuse};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::normalizers::{self, NFC, Prepend, Replace};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{AddedToken, NormalizerWrapper, PreTokenizerWrapper, SplitDelimiterBehavior, Tokenizer as Library};

use crate::arch::vocabulary::{PreTokenizer, SPACE_MARK, token_type};
use crate::base::lock::locked;
use crate::base::text::printable;
use crate::error::{Error, Result, bail, error};
use crate::model::{Metadata, Model, Value};

pub struct Tokenizer {
    /// Whether it reads the names of control tokens is a setting of its own, which each use makes.
    library: Mutex<Library>,
    pub start: Option<u32>,
    /// The kind of each token. With none, all are normal.
    types: Vec<i32>,
    pub end: Option<u32>,
    pub count: usize,
}

/// What is kept of the tokens so far, while their text is given piece by piece.
#[derive(Default)]
pub struct TextStream {
    ids: Vec<u32>,
    prefix: String,
    prefix_index: usize,
}

impl Tokenizer {
    pub fn of(model: &Model) -> Result<Self> {
        let metadata = model.metadata();
        let tokens: Vec<_> = metadata
            .array("tokenizer.ggml.tokens")
            .ok_or_else(|| error!(Unsupported, "it has no vocabulary"))?
            .texts()
            .collect();
        let tokenizer = match metadata.text("tokenizer.ggml.model").unwrap_or_default() {
            "gpt2" => byte_level(metadata, &tokens),
            "llama" => sentencepiece(metadata, &tokens),
            "gemma4" => gemma4(metadata, &tokens),
            other => bail!(
                Unsupported,
                "its vocabulary is of the kind {other:?}, and qtool has byte-level BPE and SentencePiece"
            ),
        };
        let mut tokenizer = tokenizer.map_err(reword)?;
        let types = metadata.array("tokenizer.ggml.token_type").into_iter().flat_map(|types| types.iter());
        let types =
            Vec::from_iter(types.map(|kind| if let Value::I32(kind) = kind { kind } else { token_type::NORMAL }));
        let whole = tokens
            .iter()
            .zip(&types)
            .filter(|(_, kind)| [token_type::USER_DEFINED, token_type::CONTROL].contains(kind));
        let added = whole.map(|(token, &kind)| AddedToken::from(token, kind == token_type::CONTROL).normalized(false));
        tokenizer.add_tokens(added).map_err(reword)?;
        let end = metadata.get("tokenizer.ggml.eos_token_id").and_then(Value::as_u64).map(|id| id as u32);
        Ok(Self { library: tokenizer.into(), start: start_token(metadata), types, end, count: tokens.len() })
    }

    /// As in llama.cpp's programs, the names of control tokens in the text are plain text.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenize_with(text, false)
    }

    pub fn tokenize_with(&self, text: &str, parses_special: bool) -> Result<Vec<u32>> {
        let mut library = self.library();
        library.set_encode_special_tokens(!parses_special);
        Ok(library.encode_fast(text, false).map_err(reword)?.get_ids().to_vec())
    }

    /// Control tokens are given by name.
    pub fn text_of(&self, tokens: &[u32]) -> Result<String> {
        self.library().decode(tokens, false).map_err(reword)
    }

    /// The text that one more token completes. A character may take several.
    pub fn next_text(&self, stream: &mut TextStream, token: u32) -> Result<Option<String>> {
        let TextStream { ids, prefix, prefix_index } = stream;
        tokenizers::step_decode_stream(&self.library(), vec![token], false, ids, prefix, prefix_index).map_err(reword)
    }

    pub fn is_normal(&self, token: u32) -> bool {
        self.types.get(token as usize).is_none_or(|kind| [token_type::NORMAL, token_type::BYTE].contains(kind))
            && !self.ends_turn(token)
    }

    /// Families differ in which control token ends a turn, and a model writes no other in the middle of one.
    pub fn ends_turn(&self, token: u32) -> bool {
        Some(token) == self.end || self.types.get(token as usize) == Some(&token_type::CONTROL)
    }

    fn library(&self) -> MutexGuard<'_, Library> {
        locked(&self.library)
    }
}

fn reword(error: tokenizers::Error) -> Error {
    error!(Unsupported, "its vocabulary: {}", printable(error.to_string().as_bytes()))
}

/// The token that every chunk begins with, if the model expects one.
fn start_token(metadata: &Metadata) -> Option<u32> {
    let is_sentencepiece = metadata.text("tokenizer.ggml.model") == Some("llama");
    // Where the key is missing, llama.cpp adds one for these. For Gemma 4 it always does.
    const ADDING: [&str; 8] = ["llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0", "lfm2", "tekken", "pixtral"];
    let by_default = is_sentencepiece || metadata.text("tokenizer.ggml.pre").is_some_and(|name| ADDING.contains(&name));
    let is_added = metadata.get("tokenizer.ggml.add_bos_token").map_or(by_default, |on| *on == Value::Bool(true))
        || metadata.text("tokenizer.ggml.model") == Some("gemma4");
    let id = metadata.get("tokenizer.ggml.bos_token_id").and_then(Value::as_u64).map(|id| id as u32);
    if is_added { id.or(is_sentencepiece.then_some(1)) } else { None }
}

fn byte_level(metadata: &Metadata, tokens: &[String]) -> tokenizers::Result<Library> {
    let name = metadata.text("tokenizer.ggml.pre").unwrap_or_default();
    let pre = PreTokenizer::named(name).ok_or_else(|| format!("qtool does not know the pre-tokenizer {name:?}"))?;
    let bpe = BPE::builder().vocab_and_merges(ids(tokens), merges(metadata, tokens)?).ignore_merges(pre.whole_words);
    let mut steps = pre.patterns.iter().copied().map(split).collect::<tokenizers::Result<Vec<_>>>()?;
    steps.push(ByteLevel::new(false, false, false).into());
    let mut tokenizer = Library::new(bpe.build()?);
    tokenizer.with_pre_tokenizer(Some(Sequence::new(steps))).with_decoder(Some(ByteLevel::default()));
    if metadata.get("tokenizer.ggml.normalizer.nfc") == Some(&Value::Bool(true)) {
        tokenizer.with_normalizer(Some(NFC))?;
    }
    Ok(tokenizer)
}

/// Merges over whole lines, with spaces marked.
fn gemma4(metadata: &Metadata, tokens: &[String]) -> tokenizers::Result<Library> {
    let mut tokenizer = with_marked_spaces(tokens, merges(metadata, tokens)?, false)?;
    tokenizer.with_pre_tokenizer(Some(split(r"\n+")?));
    Ok(tokenizer)
}

fn merges(metadata: &Metadata, tokens: &[String]) -> tokenizers::Result<Vec<(String, String)>> {
    let pair = |merge: String| merge.split_once(' ').map(|(left, right)| (left.to_owned(), right.to_owned()));
    let merges =
        Vec::from_iter(metadata.array("tokenizer.ggml.merges").ok_or("it has no merges")?.texts().filter_map(pair));
    // The library refuses other merges that make no token, and panics on these.
    let longest = tokens.iter().map(String::len).max().unwrap_or(0);
    match merges.iter().find(|(left, right)| left.len() + right.len() > longest) {
        Some((left, right)) => Err(format!("merging {left:?} and {right:?} makes no token").into()),
        None => Ok(merges),
    }
}

fn split(pattern: &str) -> tokenizers::Result<PreTokenizerWrapper> {
    Ok(Split::new(SplitPattern::Regex(pattern.into()), SplitDelimiterBehavior::Isolated, false)?.into())
}

fn with_marked_spaces(
    tokens: &[String],
    merges: Vec<(String, String)>,
    has_prefix: bool,
) -> tokenizers::Result<Library> {
    let mut tokenizer = Library::new(BPE::builder().vocab_and_merges(ids(tokens), merges).byte_fallback(true).build()?);
    let mut steps: Vec<NormalizerWrapper> = vec![Replace::new(" ", SPACE_MARK)?.into()];
    steps.extend(has_prefix.then(|| Prepend::new(SPACE_MARK.into()).into()));
    tokenizer.with_normalizer(Some(normalizers::Sequence::new(steps)))?;
    let steps = vec![Replace::new(SPACE_MARK, " ")?.into(), ByteFallback::new().into(), Fuse::new().into()];
    tokenizer.with_decoder(Some(decoders::sequence::Sequence::new(steps)));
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
    with_marked_spaces(tokens, merges, metadata.get("tokenizer.ggml.add_space_prefix") != Some(&Value::Bool(false)))
}

fn ids(tokens: &[String]) -> Vocab {
    tokens.iter().cloned().zip(0..).collect()
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;

    #[test]
    #[ignore = "needs llama.cpp"]
    fn llama_cpps_own_cases_give_its_tokens() {
        let source = PathBuf::from(std::env::var_os("LLAMA_CPP_SOURCE").expect("LLAMA_CPP_SOURCE must be set"));
        // All that it has cases for, among the pre-tokenizers that qtool names.
        let names = "deepseek-coder deepseek-llm gemma-4 gpt-2 llama-bpe llama-spm phi-3 qwen2 qwen35 refact starcoder";
        for name in names.split(' ') {
            let path = source.join(format!("models/ggml-vocab-{name}.gguf"));
            let tokenizer = Tokenizer::of(&Model::open(&path).unwrap()).unwrap();
            let [texts, ids] =
                ["inp", "out"].map(|end| std::fs::read_to_string(path.with_added_extension(end)).unwrap());
            let cases: Vec<_> = texts.split_terminator("\n__ggml_vocab_test__\n").zip(ids.lines()).collect();
            assert!(cases.len() > 40, "{name}");
            for (text, ids) in cases {
                let ids: Vec<u32> = ids.split_whitespace().map(|id| id.parse().unwrap()).collect();
                assert_eq!(tokenizer.tokenize(text).unwrap(), ids, "{name}: {text:?}");
                // SentencePiece puts a space before the text.
                assert_eq!(tokenizer.text_of(&ids).unwrap().trim_start(), text.trim_start(), "{name}");
            }
        }
    }
}
