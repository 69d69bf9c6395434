//! A vocabulary, whichever file it was read from.

use serde::Deserialize;

use crate::arch::vocabulary::{PreTokenizer, token_type};

/// What llama.cpp's converter gives the tokens that no merge makes.
pub const ADDED_SCORE: f32 = -1000.0;
const PADDING_SCORE: f32 = -10000.0;

/// A tokenizer as its main file has it.
pub struct Vocabulary {
    pub file: &'static str,
    pub kind: Kind,
    /// With their ids.
    pub tokens: Vec<(usize, Token)>,
    /// Each is two tokens with a space between.
    pub merges: Vec<String>,
}

pub enum Kind {
    ByteLevel(&'static PreTokenizer),
    SentencePiece { adds_space_prefix: bool },
}

pub struct Token {
    pub text: String,
    pub kind: i32,
    pub score: f32,
}

#[derive(Clone, Deserialize)]
pub struct AddedToken {
    #[serde(default)]
    pub id: usize,
    pub content: String,
    #[serde(default)]
    pub special: bool,
}

impl Token {
    /// For a row of the embedding that has none.
    pub fn padding(id: usize) -> Self {
        Self { text: format!("[PAD{id}]"), kind: token_type::UNUSED, score: PADDING_SCORE }
    }
}
