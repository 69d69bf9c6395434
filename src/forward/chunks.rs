//! A file of text as the runs of tokens that a model is given.

use std::path::{Path, PathBuf};

use super::framing::Framing;
use super::tokenizer::Tokenizer;
use crate::arch::Network;
use crate::error::{Context, Error, Remedy, Result, ensure, error};

use crate::base::text::{plural, size};
use crate::base::user_file;

/// As llama-imatrix and llama-perplexity cut text, unless they are told otherwise.
pub const CHUNK_TOKENS: usize = 512;
const MAX_TEXT_BYTES: u64 = 1_000_000_000;
/// Half of a chunk is scored, and fewer scores than that say nothing.
const FEWEST_TOKENS: usize = 16;

/// No text has longer tokens on average, so a large file is tokenized only as far as it is needed.
pub(super) const MOST_BYTES_PER_TOKEN: usize = 32;

/// Runs of tokens of one length, each of which the model sees on its own.
#[derive(Clone, PartialEq)]
pub struct Chunks {
    pub tokens: Vec<u32>,
    pub length: usize,
}

/// What to do about text that does not fill the chunks that were asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum TooShort {
    Refuse,
    UseWhatThereIs,
}

/// A file's text. It is read once for all models, since it may be a pipe.
pub struct Text {
    /// As messages call it.
    pub name: String,
    pub text: String,
    pub file_bytes: usize,
    /// Whether it has a conversation on each line.
    pub is_jsonl: bool,
    /// Whether the names of control tokens in it stand for those tokens.
    pub parses_special: bool,
}

impl Text {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = user_file::read_within(path, MAX_TEXT_BYTES).with_context(|| path.display().to_string())?;
        let text = user_file::decode(&bytes).context(path.display())?;
        let text = if text.contains('\n') { text.replace("\r\n", "\n") } else { text.replace('\r', "\n") };
        ensure!(!text.trim().is_empty(), Invalid, "{} is empty", path.display());
        let is_jsonl = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("jsonl"));
        Ok(Self { name: path.display().to_string(), text, file_bytes: bytes.len(), is_jsonl, parses_special: is_jsonl })
    }

    pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        paths.iter().map(|path| Self::read(path)).collect()
    }
}

impl Chunks {
    /// Embedders and rerankers are given passages, and each is only one sample of what they make.
    pub fn usual_length(network: &Network) -> usize {
        network
            .pooling()
            .map_or(CHUNK_TOKENS, |pooling| if pooling.is_reranker() { CHUNK_TOKENS / 2 } else { CHUNK_TOKENS / 4 })
    }

    /// The length that was asked for, or as much of it as the model was trained on.
    pub fn length_for(network: &Network, wanted: usize) -> usize {
        wanted.min(network.context)
    }

    /// How far one pass over them advances a monitor.
    pub fn steps(&self, network: &Network) -> u64 {
        (self.tokens.len() * network.blocks.len()) as u64
    }

    /// The tokens that llama-perplexity scores: those of each chunk's second half, which have some context and a next token.
    pub fn second_halves(&self) -> Vec<usize> {
        let is_scored = |place: &usize| (self.length / 2..self.length - 1).contains(&(place % self.length));
        (0..self.tokens.len()).filter(is_scored).collect()
    }

    /// Those with these numbers.
    pub fn picked(&self, numbers: &[usize]) -> Self {
        let taken = numbers.iter().flat_map(|number| &self.tokens[number * self.length..][..self.length]);
        Self { tokens: taken.copied().collect(), length: self.length }
    }

    /// At most so many, at even steps.
    pub fn spread(&self, most: usize) -> Self {
        let taken = self.tokens.chunks(self.length).step_by(self.count().div_ceil(most));
        Self { tokens: taken.flatten().copied().collect(), length: self.length }
    }

    /// So many chunks of such a length, from the start of the text, as llama-perplexity takes them. A text that may be short, and fills no chunk, is one
    /// shorter chunk.
    pub fn of(
        text: &Text,
        tokenizer: &Tokenizer,
        network: &Network,
        (wanted, length): (usize, usize),
        too_short: TooShort,
    ) -> Result<Self> {
        let length = Self::length_for(network, length);
        let mut tokens = tokenizer.tokenize_with(
            &text.text[..text.text.floor_char_boundary(wanted * length * MOST_BYTES_PER_TOKEN)],
            text.parses_special,
        )?;
        tokens.splice(..0, tokenizer.start);
        if too_short == TooShort::UseWhatThereIs && (FEWEST_TOKENS..length).contains(&tokens.len()) {
            let length = tokens.len();
            return Self::started(tokens, length, tokenizer, network);
        }
        let count = wanted.min(tokens.len() / length);
        if count < wanted && (count == 0 || too_short == TooShort::Refuse) {
            let (chunks, length) =
                if too_short == TooShort::Refuse { (wanted, length) } else { (1, FEWEST_TOKENS.min(length)) };
            return Err(Self::too_short(&text.name, (tokens.len(), text.file_bytes), (count, chunks), length));
        }
        tokens.truncate(count * length);
        Self::started(tokens, length, tokenizer, network)
    }

    /// Each chunk's first token gives way to the one that the model expects there, if it does. For an embedder or a reranker, each
    /// becomes a whole input.
    pub fn started(mut tokens: Vec<u32>, length: usize, tokenizer: &Tokenizer, network: &Network) -> Result<Self> {
        if let Some(pooling) = network.pooling() {
            tokens = Framing::of(tokenizer, pooling)?.apply(&tokens, length)?;
        } else if let Some(start) = tokenizer.start {
            tokens.iter_mut().step_by(length).for_each(|first| *first = start);
        }
        Self::new(tokens, length, network)
    }

    pub fn too_short(
        name: &str,
        (tokens, bytes): (usize, usize),
        (filled, wanted): (usize, usize),
        length: usize,
    ) -> Error {
        let error = error!(
            Invalid,
            "{name} has {}, and it takes {} for {} of {length}: about {} of such text",
            plural(tokens, "token"),
            wanted * length,
            plural(wanted, "chunk"),
            size(((bytes + 4) * wanted * length / (tokens + 1)) as u64),
        );
        if filled > 0 { error.with_remedy(Remedy::FewerChunks(filled)) } else { error }
    }

    pub fn new(tokens: Vec<u32>, length: usize, network: &Network) -> Result<Self> {
        let rows = network.vocabulary;
        ensure!(
            tokens.iter().all(|&token| (token as usize) < rows),
            Damaged,
            "the model has more tokens than embeddings"
        );
        Ok(Self { tokens, length })
    }

    pub fn count(&self) -> usize {
        self.tokens.len() / self.length
    }
}
