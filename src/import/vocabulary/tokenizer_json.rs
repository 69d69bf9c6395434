//! The file of Hugging Face's tokenizers library.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value as Json;

use super::special::BosEos;
use super::tokens::{AddedToken, Kind, Token, Vocabulary};
use crate::arch::vocabulary::{DIGIT, GPT2_WORDS, PRE_TOKENIZERS, PreTokenizer, SPACE_MARK, token_type};
use crate::error::{Error, Result, error};

pub const FILE: &str = "tokenizer.json";

#[derive(Deserialize)]
pub struct Tokenizer {
    #[serde(default)]
    pub(super) added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Json,
    #[serde(default)]
    pre_tokenizer: Json,
    #[serde(default)]
    post_processor: Json,
    model: Bpe,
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

impl Tokenizer {
    /// As SentencePiece does, as against having a character for each byte.
    pub fn marks_spaces(&self) -> bool {
        self.model.byte_fallback && !self.splits().iter().any(|step| step["type"] == "ByteLevel")
    }

    pub fn composes_characters(&self) -> bool {
        self.normalizers().iter().any(|step| step["type"] == "NFC")
    }

    pub(super) fn vocabulary(&self) -> Result<Vocabulary> {
        let (Some(merges), Some(ids)) = (&self.model.merges, self.model.vocab.as_object()) else {
            return Err(error!(Unsupported, "it is not a BPE vocabulary"));
        };
        let join = |merge: &Merge| match merge {
            Merge::Joined(pair) => pair.clone(),
            Merge::Pair([left, right]) => format!("{left} {right}"),
        };
        let (merges, marks_spaces): (Vec<_>, _) = (merges.iter().map(join).collect(), self.marks_spaces());
        // A token's score is minus the rank of its first merge, so that llama.cpp merges in the same order.
        let mut ranks = HashMap::new();
        if marks_spaces {
            for (rank, merge) in merges.iter().enumerate() {
                ranks.entry(merge.replacen(' ', "", 1)).or_insert(rank);
            }
        }
        let token = |(text, id): (&String, &Json)| {
            let kind = match () {
                () if marks_spaces && text.len() == 6 && text.starts_with("<0x") && text.ends_with('>') => {
                    token_type::BYTE
                }
                () if self.model.unk_token.as_ref() == Some(text) => token_type::UNKNOWN,
                () => token_type::NORMAL,
            };
            let score = -(*ranks.get(text).unwrap_or(&merges.len()) as f32);
            (id.as_u64().map_or(usize::MAX, |id| id as usize), Token { text: text.clone(), kind, score })
        };
        let tokens = ids.iter().map(token).collect();
        let kind = if marks_spaces {
            self.adds_space_prefix().map(|adds_space_prefix| Kind::SentencePiece { adds_space_prefix })
        } else {
            self.byte_level_kind().map(Kind::ByteLevel)
        };
        Ok(Vocabulary { file: FILE, kind: kind.ok_or_else(unknown)?, tokens, merges })
    }

    /// What its post-processor puts around a text.
    pub(super) fn surroundings(&self) -> BosEos {
        let processors = steps(&self.post_processor, "processors");
        let template = processors.iter().find_map(|step| step["single"].as_array()).filter(|pieces| pieces.len() > 1);
        let special = |piece: &Json| piece["SpecialToken"]["id"].as_str().map(str::to_owned);
        let pieces = template.into_iter().flatten();
        BosEos {
            before: pieces.clone().map_while(special).collect(),
            after: pieces.rev().map_while(special).collect(),
            adds_nothing_else: processors.iter().any(|step| step["type"] == "ByteLevel"),
            adds_start_by_default: false,
        }
    }

    fn normalizers(&self) -> Vec<&Json> {
        steps(&self.normalizer, "normalizers")
    }

    fn splits(&self) -> Vec<&Json> {
        steps(&self.pre_tokenizer, "pretokenizers")
    }

    fn byte_level_kind(&self) -> Option<&'static PreTokenizer> {
        let splits = self.splits();
        let (last, others) = splits.split_last()?;
        let pattern = |step: &&Json| {
            // Keeping just the matches is the same, for patterns that match all text.
            let isolates = step["behavior"] == "Isolated" || step["behavior"] == "Removed" && step["invert"] == true;
            let pattern = if isolates { step["pattern"]["Regex"].as_str() } else { None };
            let pattern = pattern.or((step["individual_digits"] == true).then_some(DIGIT))?;
            Some(pattern.replace('\r', r"\r").replace('\n', r"\n"))
        };
        let mut patterns: Vec<_> = others.iter().map(pattern).collect::<Option<_>>()?;
        patterns.extend((last["use_regex"] != false).then(|| GPT2_WORDS.into()));
        let is_plain = last["type"] == "ByteLevel"
            && last["add_prefix_space"] != true
            && self.normalizers().iter().all(|step| step["type"] == "NFC");
        let is_it = |known: &&PreTokenizer| known.patterns == patterns && known.whole_words == self.model.ignore_merges;
        if is_plain { PRE_TOKENIZERS.iter().find(is_it) } else { None }
    }

    /// None unless marking spaces is all that it does.
    fn adds_space_prefix(&self) -> Option<bool> {
        let (mut adds_prefix, mut marks_spaces) = (false, false);
        for step in [self.normalizers(), self.splits()].concat() {
            let is_of_spaces = step["pattern"]["String"] == " ";
            match step["type"].as_str()? {
                "Prepend" if step["prepend"] == SPACE_MARK => adds_prefix = true,
                "Replace" if is_of_spaces && step["content"] == SPACE_MARK => marks_spaces = true,
                // Gemma's, which comes when no space is left.
                "Split" if is_of_spaces && marks_spaces => {}
                "Metaspace" if step["replacement"] == SPACE_MARK => {
                    adds_prefix |= step["prepend_scheme"] != "never" && step["add_prefix_space"] != false;
                    marks_spaces = true;
                }
                _ => return None,
            }
        }
        marks_spaces.then_some(adds_prefix)
    }
}

fn unknown() -> Error {
    let mut known: Vec<_> = PRE_TOKENIZERS.iter().map(|known| known.names[0]).collect();
    known.dedup();
    error!(
        Unsupported,
        "its pre-tokenizer is not one that qtool knows ({}, SentencePiece), and a guess would give wrong tokens",
        known.join(", ")
    )
}

/// A pipeline stage as a list: nothing, one step, or a `Sequence` of them under `key`.
fn steps<'a>(stage: &'a Json, key: &str) -> Vec<&'a Json> {
    match stage[key].as_array() {
        Some(sequence) => sequence.iter().flat_map(|step| steps(step, key)).collect(),
        None if stage.is_null() => Vec::new(),
        None => vec![stage],
    }
}
