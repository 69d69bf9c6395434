//! What generating text asks of a model, however that is run.

use super::cache_types::CacheTypes;
use crate::error::Result;

/// The most of a prompt that a step takes.
pub const PROMPT_TOKENS: usize = 512;

/// What a decoder must have room for, and how it computes.
#[derive(Clone, Copy)]
pub struct Session {
    pub sequences: usize,
    /// In each.
    pub tokens: usize,
    /// A decoder that is not planned keeps only so many keys of each: the first few, and the latest.
    pub window: usize,
    /// So many of the first tokens may be chosen. Some models have more rows than their tokenizer has tokens.
    pub vocabulary: usize,
    pub cache_types: CacheTypes,
    /// Whether a planned decoder may round activations to int8 or f16, where that is faster.
    pub rounds: bool,
}

/// How a model is run.
#[derive(Clone, PartialEq)]
pub enum Path {
    /// As dispatches that are bound once. If it uses matrix cores, the side of their squares.
    Planned(Option<usize>),
    /// Through the forward pass. On a GPU, why.
    Stepwise(Option<String>),
}

/// Sequences of one length, which grow. The caller keeps within the session, and stops at an error.
pub trait Decoder {
    fn path(&self) -> Path;

    /// Appends a prompt to the only sequence, and returns the likeliest token after it.
    fn read(&mut self, prompt: &[u32]) -> Result<u32>;

    /// Appends a token to the only sequence, and then the likeliest after it, and so on. `take` is given up to `count` of those
    /// choices, for as long as it returns true.
    fn write(&mut self, first: u32, count: usize, take: &mut dyn FnMut(u32) -> Result<bool>) -> Result<()>;

    /// Appends a token to each sequence, and draws each one's next at temperature 1. Its share is uniform from 0 to 1, or negative for
    /// the likeliest.
    fn draw(&mut self, tokens: &[u32], shares: &[f32]) -> Result<Vec<u32>>;

    /// Those after the latest token of each sequence.
    fn logits(&self) -> Result<Vec<f32>>;

    /// Goes on from this position. The results are right after 0 or, on the planned path, an earlier position; after any other,
    /// only the time is.
    fn seek(&mut self, position: usize);

    /// The microseconds that each part of the latest step takes, on the planned path. It spoils the sequences.
    fn profile(&mut self) -> Result<Vec<(&'static str, f64)>> {
        Ok(Vec::new())
    }
}

impl Session {
    /// For one sequence, which attends to all of itself.
    pub fn single(tokens: usize, vocabulary: usize) -> Self {
        Self { sequences: 1, tokens, window: tokens, vocabulary, cache_types: CacheTypes::default(), rounds: true }
    }
}

impl std::fmt::Display for Path {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Planned(Some(side)) => write!(f, "planned, with matrix cores of {side}x{side}"),
            Self::Planned(None) => f.write_str("planned, without matrix cores"),
            Self::Stepwise(Some(reason)) => write!(f, "the slow path, since {reason}"),
            Self::Stepwise(None) => f.write_str("the CPU"),
        }
    }
}
