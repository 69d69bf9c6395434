//! A vocabulary, whichever file it was read from.

use serde::Deserialize;

use crate::arch::vocabulary::{PreTokenizer, SPACE_MARK, token_type};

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
    SentencePiece {
        adds_space_prefix: bool,
    },
    WordPiece {
        lowercases: bool,
        strips_accents: bool,
    },
    /// SentencePiece's other model, with its table of characters to replace.
    Unigram {
        characters: Vec<u8>,
    },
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
    /// WordPiece marks the pieces that go on with a word, and GGUF those that start one.
    pub fn of_word_piece(piece: &str) -> Self {
        let text = piece.strip_prefix("##").map_or_else(|| format!("{SPACE_MARK}{piece}"), str::to_owned);
        Self { text, kind: token_type::NORMAL, score: 0.0 }
    }

    /// For a row of the embedding that has none.
    pub fn padding(id: usize) -> Self {
        Self { text: format!("[PAD{id}]"), kind: token_type::UNUSED, score: PADDING_SCORE }
    }
}
