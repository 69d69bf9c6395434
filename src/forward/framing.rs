//! The tokens that a model expects around a text, as llama.cpp puts them there.

use super::tokenizer::Tokenizer;
use crate::arch::Pooling;
use crate::error::{Result, ensure, error};

/// Of a reranker's query.
const QUERY_TOKENS: usize = 12;

/// For an embedder, or with something between a query and a document for a reranker.
pub struct Framing {
    before: Vec<u32>,
    between: Option<Vec<u32>>,
    after: Vec<u32>,
}

impl Framing {
    pub fn of(tokenizer: &Tokenizer, pooling: &Pooling) -> Result<Self> {
        let (before, after) = (Vec::from_iter(tokenizer.start), Vec::from_iter(tokenizer.closing));
        if !pooling.is_reranker() {
            return Ok(Self { before, between: None, after });
        }
        let Some(template) = &tokenizer.rerank_template else {
            let between = tokenizer.closing.into_iter().chain(tokenizer.separator).collect();
            return Ok(Self { before, between: Some(between), after });
        };
        let parts =
            template.split_once("{query}").and_then(|(before, rest)| Some((before, rest.split_once("{document}")?)));
        let (before, (between, after)) =
            parts.ok_or_else(|| error!(Damaged, "its rerank template lacks {{query}} or {{document}}"))?;
        let tokens = |part| tokenizer.tokenize_with(part, true);
        Ok(Self { before: tokens(before)?, between: Some(tokens(between)?), after: tokens(after)? })
    }

    /// An embedder takes no query.
    pub fn around(&self, query: &[u32], document: &[u32]) -> Vec<u32> {
        let query = self.between.as_ref().map_or_else(Vec::new, |between| [query, between].concat());
        [&self.before, &query, document, &self.after].concat()
    }

    /// Each chunk gives up its end to make room. Every other query is taken from its own document and the rest from another, so
    /// that the scores spread as real ones do.
    pub fn apply(&self, tokens: &[u32], length: usize) -> Result<Vec<u32>> {
        let taken = self.before.len()
            + self.between.as_ref().map_or(0, |between| QUERY_TOKENS + between.len())
            + self.after.len();
        ensure!(
            length >= taken + QUERY_TOKENS,
            Invalid,
            "a chunk of {length} tokens has too little room for this model's text"
        );
        let (chunks, mut framed) = (Vec::from_iter(tokens.chunks(length)), Vec::new());
        // The first token of all may be the one that starts a text.
        let body = |index: usize| &chunks[index % chunks.len()][self.before.len().min(1)..][..length - taken];
        for index in 0..chunks.len() {
            let source = body(index + index % 2 * chunks.len().div_ceil(3));
            framed.extend(self.around(&source[(source.len() - QUERY_TOKENS) / 2..][..QUERY_TOKENS], body(index)));
        }
        Ok(framed)
    }
}
