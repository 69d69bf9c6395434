//! Readying a model to run, or several to run on the same texts.

use std::path::Path;

use super::{Chunks, Text, Tokenizer, TooShort, runnable};
use crate::arch::Network;
use crate::error::{Context, Result, ensure};
use crate::model::Model;

/// Unless a number is asked for.
const MOST_CHUNKS: usize = 32;

pub fn network_to_run(model: &Model) -> Result<Network> {
    runnable(model).with_context(|| cannot_run(model))
}

pub fn tokenizer_to_run(model: &Model) -> Result<Tokenizer> {
    Tokenizer::of(model).with_context(|| cannot_run(model))
}

fn cannot_run(model: &Model) -> String {
    format!("{}: qtool cannot run this model", model.path().display())
}

/// The networks of `original` and then of `others`, and each text's chunks. Every model must make the same tokens.
pub fn ready_to_compare(
    original: &Model,
    others: &[&Model],
    texts: &[&Path],
    chunks: Option<usize>,
) -> Result<(Vec<Network>, Vec<Chunks>)> {
    let (count, too_short) = chunks.map_or((MOST_CHUNKS, TooShort::UseWhatThereIs), |count| (count, TooShort::Refuse));
    let mut networks = vec![network_to_run(original)?];
    let texts = texts.iter().map(|path| Text::read(path)).collect::<Result<Vec<_>>>()?;
    let chunks_of = |model: &Model, network: &Network| -> Result<Vec<_>> {
        let tokenizer = tokenizer_to_run(model)?;
        texts.iter().map(|text| Chunks::of(text, &tokenizer, network, count, too_short)).collect()
    };
    let chunks = chunks_of(original, &networks[0])?;
    for other in others {
        let (network, both) =
            (network_to_run(other)?, format!("{} and {}", original.path().display(), other.path().display()));
        ensure!(network.vocabulary == networks[0].vocabulary, Invalid, "{both} have vocabularies of different sizes");
        let others_chunks = chunks_of(other, &network)?;
        let lengths_agree = others_chunks.iter().zip(&chunks).all(|(one, other)| one.length == other.length);
        ensure!(lengths_agree, Invalid, "{both} have contexts of different lengths, one too short for a chunk");
        ensure!(
            others_chunks == chunks,
            Invalid,
            "{both} make different tokens of the text, so they cannot be compared"
        );
        networks.push(network);
    }
    Ok((networks, chunks))
}
