//! Each kind of vocabulary, as a pipeline of the tokenizers library.

use std::collections::HashSet;

use tokenizers::decoders::{self, byte_fallback::ByteFallback, fuse::Fuse};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::models::unigram::Unigram;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::{self, BertNormalizer, NFC, NFKC, Prepend, Replace};
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::Metaspace;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::{NormalizerWrapper, PreTokenizerWrapper, SplitDelimiterBehavior, Tokenizer as Library};

use crate::arch::vocabulary::{PreTokenizer, SPACE_MARK, token_type};
use crate::model::{Metadata, Value};

/// `types` may be empty.
pub fn library(metadata: &Metadata, tokens: &[String], types: &[i32]) -> tokenizers::Result<Library> {
    match metadata.text("tokenizer.ggml.model").unwrap_or_default() {
        "gpt2" => byte_level(metadata, tokens),
        "llama" => sentencepiece(metadata, tokens),
        "gemma4" => gemma4(metadata, tokens),
        "bert" => word_piece(metadata, tokens, types),
        "t5" => unigram(metadata, tokens),
        other => {
            Err(format!("it is of the kind {other:?}, and qtool has byte-level BPE, SentencePiece and WordPiece")
                .into())
        }
    }
}

/// GGUF marks the pieces that start a word, and the library those that do not.
fn word_piece(metadata: &Metadata, tokens: &[String], types: &[i32]) -> tokenizers::Result<Library> {
    let piece = |(id, token): (usize, &String)| match token.strip_prefix(SPACE_MARK) {
        Some(word) => word.to_owned(),
        None if types.get(id) == Some(&token_type::CONTROL) => token.clone(),
        None => format!("##{token}"),
    };
    let pieces = Vec::from_iter(tokens.iter().enumerate().map(piece));
    let unknown = pieces.get(unknown_id(metadata, 100)).ok_or("it has no token for what is unknown")?;
    let mut tokenizer = Library::new(WordPiece::builder().vocab(ids(&pieces)).unk_token(unknown.clone()).build()?);
    let flag = |name| metadata.get(&format!("tokenizer.ggml.normalizer.{name}")).map(|flag| *flag == Value::Bool(true));
    tokenizer.with_normalizer(Some(BertNormalizer::new(
        true,
        true,
        flag("strip_accents"),
        flag("lowercase").unwrap_or(true),
    )))?;
    tokenizer.with_pre_tokenizer(Some(BertPreTokenizer)).with_decoder(Some(decoders::wordpiece::WordPiece::default()));
    Ok(tokenizer)
}

/// NFKC stands in for the file's own table of characters, which in published vocabularies is that with a few more spaces. The
/// library would panic on a damaged one.
fn unigram(metadata: &Metadata, tokens: &[String]) -> tokenizers::Result<Library> {
    let pieces = tokens.iter().cloned().zip(scores(metadata).map(f64::from)).collect();
    let mut tokenizer = Library::new(Unigram::from(pieces, Some(unknown_id(metadata, 2)), false)?);
    if metadata.get("tokenizer.ggml.precompiled_charsmap").is_some() {
        tokenizer.with_normalizer(Some(NFKC))?;
    }
    let steps = vec![WhitespaceSplit.into(), Metaspace::default().into()];
    tokenizer.with_pre_tokenizer(Some(Sequence::new(steps))).with_decoder(Some(Metaspace::default()));
    Ok(tokenizer)
}

fn unknown_id(metadata: &Metadata, default: usize) -> usize {
    metadata.get("tokenizer.ggml.unknown_token_id").and_then(Value::as_u64).map_or(default, |id| id as usize)
}

/// They go on as zeros.
fn scores(metadata: &Metadata) -> impl Iterator<Item = f32> {
    let scores = metadata.array("tokenizer.ggml.scores").into_iter().flat_map(|scores| scores.iter());
    scores.map(|score| score.as_f32().unwrap_or(0.0)).chain(std::iter::repeat(0.0))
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
    let mut by_score: Vec<_> = tokens.iter().zip(scores(metadata)).collect();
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
