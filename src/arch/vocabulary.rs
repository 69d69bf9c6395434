//! The ways of cutting text into words that byte-level vocabularies use, under llama.cpp's names.

#[derive(Debug)]
pub struct PreTokenizer {
    /// `tokenizer.ggml.pre`. The first is the one that qtool writes.
    pub names: &'static [&'static str],
    /// Whether digits are cut apart first.
    pub single_digits: bool,
    /// What a word is, if not GPT-2's pattern.
    pub pattern: Option<&'static str>,
    /// Whether a word that is a token is taken whole, whatever the merges would make of it.
    pub whole_words: bool,
}

const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub static PRE_TOKENIZERS: &[PreTokenizer] = &[
    PreTokenizer { names: &["gpt-2"], single_digits: false, pattern: None, whole_words: false },
    PreTokenizer { names: &["smollm", "refact", "starcoder"], single_digits: true, pattern: None, whole_words: false },
    PreTokenizer {
        names: &["llama-bpe", "llama3", "llama-v3", "falcon3"],
        single_digits: false,
        pattern: Some(LLAMA3_WORDS),
        whole_words: true,
    },
    PreTokenizer {
        names: &["smaug-bpe", "dbrx"],
        single_digits: false,
        pattern: Some(LLAMA3_WORDS),
        whole_words: false,
    },
    PreTokenizer {
        names: &["qwen2", "deepseek-r1-qwen"],
        single_digits: false,
        pattern: Some(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        ),
        whole_words: false,
    },
    PreTokenizer {
        names: &["tekken"],
        single_digits: false,
        pattern: Some(concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|",
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|",
            r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        )),
        whole_words: true,
    },
];

/// The values of `tokenizer.ggml.token_type`.
pub mod token_type {
    pub const NORMAL: i32 = 1;
    pub const UNKNOWN: i32 = 2;
    pub const CONTROL: i32 = 3;
    pub const USER_DEFINED: i32 = 4;
    pub const UNUSED: i32 = 5;
    pub const BYTE: i32 = 6;
}

/// What a SentencePiece vocabulary has for a space.
pub const SPACE_MARK: &str = "\u{2581}";
