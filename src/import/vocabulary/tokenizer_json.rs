//! The file of Hugging Face's tokenizers library.

use std::collections::HashMap;

use base64::prelude::*;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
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
    model: Model,
}

#[derive(Deserialize)]
struct Model {
    vocab: Pieces,
    merges: Option<Vec<Merge>>,
    unk_token: Option<String>,
    unk_id: Option<usize>,
    continuing_subword_prefix: Option<String>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
}

/// Unigram lists its pieces with their scores, and the other kinds map them to their ids.
enum Pieces {
    Ids(Vec<(String, usize)>),
    Scored(Vec<(String, f32)>),
}

/// An untagged enum would first copy the whole vocabulary, at several times its size.
impl<'de> Deserialize<'de> for Pieces {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Pieces;

            fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.write_str("a vocabulary")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Pieces, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Pieces::Ids)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Pieces, A::Error> {
                std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Pieces::Scored)
            }
        }
        deserializer.deserialize_any(Either)
    }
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

    /// The tokens are moved out, since a second copy of a large vocabulary would be a fifth of an import's memory.
    pub(super) fn take_vocabulary(&mut self) -> Result<Vocabulary> {
        let pieces = std::mem::replace(&mut self.model.vocab, Pieces::Ids(Vec::new()));
        match (pieces, self.model.merges.take(), self.model.continuing_subword_prefix.as_deref()) {
            (Pieces::Ids(ids), Some(merges), _) => self.by_merges(ids, merges),
            (Pieces::Ids(ids), None, Some("##")) => self.word_pieces(&ids),
            (Pieces::Scored(pieces), ..) => self.unigram(pieces),
            _ => Err(error!(Unsupported, "it is not a BPE, WordPiece or Unigram vocabulary")),
        }
    }

    fn word_pieces(&self, ids: &[(String, usize)]) -> Result<Vocabulary> {
        let ([normalizer], [split]) = (&self.normalizers()[..], &self.splits()[..]) else { return Err(unknown()) };
        if normalizer["type"] != "BertNormalizer"
            || normalizer["handle_chinese_chars"] == false
            || split["type"] != "BertPreTokenizer"
        {
            return Err(unknown());
        }
        let lowercases = normalizer["lowercase"] != false;
        let kind =
            Kind::WordPiece { lowercases, strips_accents: normalizer["strip_accents"].as_bool().unwrap_or(lowercases) };
        let tokens = ids.iter().map(|(piece, id)| (*id, Token::of_word_piece(piece))).collect();
        Ok(Vocabulary { file: FILE, kind, tokens, merges: Vec::new() })
    }

    /// As XLM-RoBERTa's: it drops extra spaces, and marks the start of each word.
    fn unigram(&self, pieces: Vec<(String, f32)>) -> Result<Vocabulary> {
        let (mut characters, mut marks_words) = (Vec::new(), false);
        for step in [self.normalizers(), self.splits()].concat() {
            match step["type"].as_str() {
                Some("Precompiled") => {
                    let table = BASE64_STANDARD.decode(step["precompiled_charsmap"].as_str().unwrap_or_default());
                    characters = table.map_err(|cause| error!(Damaged, "precompiled_charsmap: {cause}"))?;
                }
                Some("Replace") if step["pattern"]["Regex"] == " {2,}" => {}
                Some("Strip" | "WhitespaceSplit") => {}
                Some("Metaspace") if step["prepend_scheme"] != "never" && step["add_prefix_space"] != false => {
                    marks_words = true
                }
                _ => return Err(unknown()),
            }
        }
        if !marks_words || self.model.byte_fallback {
            return Err(unknown());
        }
        let token = |(id, (text, score)): (usize, (String, f32))| {
            let kind = if Some(id) == self.model.unk_id { token_type::UNKNOWN } else { token_type::NORMAL };
            (id, Token { text, kind, score })
        };
        let tokens = pieces.into_iter().enumerate().map(token).collect();
        Ok(Vocabulary { file: FILE, kind: Kind::Unigram { characters }, tokens, merges: Vec::new() })
    }

    fn by_merges(&self, ids: Vec<(String, usize)>, merges: Vec<Merge>) -> Result<Vocabulary> {
        let join = |merge: Merge| match merge {
            Merge::Joined(pair) => pair,
            Merge::Pair([left, right]) => format!("{left} {right}"),
        };
        let (merges, marks_spaces): (Vec<_>, _) = (merges.into_iter().map(join).collect(), self.marks_spaces());
        // A token's score is minus the rank of its first merge, so that llama.cpp merges in the same order.
        let mut ranks = HashMap::new();
        if marks_spaces {
            for (rank, merge) in merges.iter().enumerate() {
                ranks.entry(merge.replacen(' ', "", 1)).or_insert(rank);
            }
        }
        let token = |(text, id): (String, usize)| {
            let kind = match () {
                () if marks_spaces && text.len() == 6 && text.starts_with("<0x") && text.ends_with('>') => {
                    token_type::BYTE
                }
                () if self.model.unk_token.as_ref() == Some(&text) => token_type::UNKNOWN,
                () => token_type::NORMAL,
            };
            let score = -(*ranks.get(&text).unwrap_or(&merges.len()) as f32);
            (id, Token { text, kind, score })
        };
        let tokens = ids.into_iter().map(token).collect();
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
        let special = |piece: &Json| piece["SpecialToken"]["id"].as_str().map(str::to_owned);
        let pieces = |name: &str| {
            let template = processors.iter().find_map(|step| step[name].as_array()).filter(|pieces| pieces.len() > 1);
            template.into_iter().flatten()
        };
        let after_query = pieces("pair").skip_while(|piece| piece["Sequence"].is_null()).skip(1);
        let mut around = BosEos {
            before: pieces("single").map_while(special).collect(),
            between: after_query.map_while(special).collect(),
            after: pieces("single").rev().map_while(special).collect(),
            adds_nothing_else: processors.iter().any(|step| step["type"] == "ByteLevel"),
            adds_start_by_default: false,
        };
        for (kind, separators) in [("BertProcessing", 1), ("RobertaProcessing", 2)] {
            if let Some(step) = processors.iter().find(|step| step["type"] == kind) {
                let [first, last] =
                    ["cls", "sep"].map(|name| Vec::from_iter(step[name][0].as_str().map(str::to_owned)));
                (around.before, around.between, around.after) = (first, vec![last.concat(); separators], last);
            }
        }
        around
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
