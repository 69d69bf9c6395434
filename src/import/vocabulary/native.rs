//! Vocabularies in the files of the libraries that made them: SentencePiece's, tiktoken's and GPT-2's.

use std::collections::HashMap;
use std::path::Path;

use base64::prelude::*;
use prost::Message;
use serde_json::Value as Json;

use super::tokens::{Kind, Token, Vocabulary};
use crate::arch::vocabulary::{PreTokenizer, token_type};
use crate::base::user_file;
use crate::error::{Context, Result, bail, ensure, error};
use crate::model::{json, sniff};

pub const SENTENCEPIECE: &str = "tokenizer.model";
pub const TIKTOKEN: &str = "tiktoken.model";
pub const VOCABULARY: &str = "vocab.json";
pub const MERGES: &str = "merges.txt";

/// Far above any published token. Finding a token's merge takes the square of its length.
pub const MAX_TOKEN_BYTES: usize = 1024;

/// The parts of SentencePiece's `ModelProto` that decide the tokens.
#[derive(Message)]
struct SentencePiece {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<Piece>,
    #[prost(message, tag = "2")]
    trainer: Option<Trainer>,
    #[prost(message, tag = "3")]
    normalizer: Option<Normalizer>,
}

#[derive(Message)]
struct Piece {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(float, tag = "2")]
    score: f32,
    /// GGUF's token types are these numbers.
    #[prost(int32, optional, tag = "3")]
    kind: Option<i32>,
}

#[derive(Message)]
struct Trainer {
    /// 2 is BPE.
    #[prost(int32, tag = "3")]
    model_type: i32,
}

#[derive(Message)]
struct Normalizer {
    #[prost(bool, optional, tag = "3")]
    add_dummy_prefix: Option<bool>,
}

pub(super) fn read(folder: &Path, settings: &Json, config: &Json) -> Result<Vocabulary> {
    // The last two kinds of file do not say how text is cut into words.
    let class = settings["tokenizer_class"].as_str().or(config["model_type"].as_str()).unwrap_or_default();
    let named = |name| Kind::ByteLevel(PreTokenizer::named(name).expect("it is in the table"));
    match class.trim_end_matches("Fast") {
        _ if folder.join(SENTENCEPIECE).exists() => sentencepiece(&folder.join(SENTENCEPIECE)).context(SENTENCEPIECE),
        "TikTokenTokenizer" => tiktoken(&json::read_text(&folder.join(TIKTOKEN))?, named("kimi-k2")).context(TIKTOKEN),
        "Qwen2Tokenizer" if folder.join(VOCABULARY).exists() => with_merges(folder, named("qwen2")),
        "GPT2Tokenizer" | "gpt2" if folder.join(VOCABULARY).exists() => with_merges(folder, named("gpt-2")),
        _ => {
            bail!(Unsupported, "it has no tokenizer.json; transformers writes one with AutoTokenizer's save_pretrained")
        }
    }
}

fn sentencepiece(path: &Path) -> Result<Vocabulary> {
    let bytes = user_file::read(path)?;
    let model = SentencePiece::decode(&bytes[..]).ok().filter(|model| !model.pieces.is_empty());
    let model =
        model.ok_or_else(|| error!(Damaged, "it is not a SentencePiece model, but {}", sniff::describe(&bytes)))?;
    let is_bpe = model.trainer.is_some_and(|trainer| trainer.model_type == 2);
    ensure!(is_bpe, Unsupported, "it is not a BPE vocabulary, which is all that llama.cpp runs for this family");
    let token = |Piece { text, score, kind }| Token { text, score, kind: kind.unwrap_or(token_type::NORMAL) };
    let adds_space_prefix = model.normalizer.and_then(|normalizer| normalizer.add_dummy_prefix).unwrap_or(true);
    let tokens = model.pieces.into_iter().map(token).enumerate().collect();
    Ok(Vocabulary { file: SENTENCEPIECE, kind: Kind::SentencePiece { adds_space_prefix }, tokens, merges: Vec::new() })
}

fn with_merges(folder: &Path, kind: Kind) -> Result<Vocabulary> {
    let ids: HashMap<String, usize> = json::read(&folder.join(VOCABULARY))?;
    let merges = json::read_text(&folder.join(MERGES))?;
    let merges: Vec<_> =
        merges.lines().filter(|line| !line.starts_with("#version") && !line.is_empty()).map(str::to_owned).collect();
    let is_known =
        |merge: &&String| merge.split_once(' ').is_some_and(|(left, right)| ids.contains_key(&[left, right].concat()));
    if let Some(merge) = merges.iter().find(|merge| !is_known(merge)) {
        bail!(Damaged, "{MERGES}: the line {merge:?} does not make a token of {VOCABULARY}");
    }
    Ok(Vocabulary {
        file: VOCABULARY,
        kind,
        tokens: ids.into_iter().map(|(text, id)| (id, normal(text))).collect(),
        merges,
    })
}

/// Each line has a token's bytes in base64, and its rank.
fn tiktoken(lines: &str, kind: Kind) -> Result<Vocabulary> {
    let parse = |(number, line): (usize, &str)| {
        let parsed = line
            .split_once(' ')
            .and_then(|(bytes, rank)| Some((BASE64_STANDARD.decode(bytes).ok()?, rank.trim().parse().ok()?)));
        let parsed = parsed.filter(|(bytes, _)| bytes.len() <= MAX_TOKEN_BYTES);
        parsed.ok_or_else(|| error!(Damaged, "line {} is not a token and its rank", number + 1))
    };
    let lines = lines.lines().enumerate().filter(|(_, line)| !line.trim().is_empty());
    let ranked: Vec<(Vec<u8>, usize)> = lines.map(parse).collect::<Result<_>>()?;
    Ok(from_ranks(TIKTOKEN, &ranked, kind))
}

/// A token's rank is its id, and its place in the order of merges.
pub(super) fn from_ranks(file: &'static str, ranked: &[(Vec<u8>, usize)], kind: Kind) -> Vocabulary {
    let ranks: HashMap<_, _> = ranked.iter().map(|(bytes, rank)| (&bytes[..], *rank)).collect();
    let merge = |(bytes, rank): &(Vec<u8>, usize)| {
        let (left, right) = bytes.split_at(last_merge(bytes, *rank, &ranks)?);
        Some(format!("{} {}", as_characters(left), as_characters(right)))
    };
    let tokens = ranked.iter().map(|(bytes, rank)| (*rank, normal(as_characters(bytes)))).collect();
    Vocabulary { file, kind, tokens, merges: ranked.iter().filter_map(merge).collect() }
}

/// Where a token is still in two, once the tokens of lower rank have been merged within it.
fn last_merge(bytes: &[u8], rank: usize, ranks: &HashMap<&[u8], usize>) -> Option<usize> {
    let mut bounds: Vec<_> = (0..=bytes.len()).collect();
    loop {
        let pairs =
            bounds.windows(3).enumerate().filter_map(|(at, pair)| Some((*ranks.get(&bytes[pair[0]..pair[2]])?, at)));
        match pairs.min().filter(|(lowest, _)| *lowest < rank) {
            Some((_, at)) => bounds.remove(at + 1),
            None => return (bounds.len() == 3).then(|| bounds[1]),
        };
    }
}

/// As in GPT-2, a byte that prints is its own character, and the others are numbered from 256.
fn as_characters(bytes: &[u8]) -> String {
    let code = |byte: u32| match byte {
        0..=32 => 256 + byte,
        127..=160 => 256 + 33 + byte - 127,
        173 => 256 + 67,
        printed => printed,
    };
    bytes.iter().filter_map(|&byte| char::from_u32(code(byte.into()))).collect()
}

fn normal(text: String) -> Token {
    Token { text, kind: token_type::NORMAL, score: 0.0 }
}
