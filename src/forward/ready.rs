//! Whether a model can be run.

use super::tokenizer::Tokenizer;
use crate::arch::{Network, Part};
use crate::error::{Context, Result, bail, ensure};
use crate::model::Model;

/// Above the widest published model. The Hessian of such a site takes 17 GB.
const MAX_WIDTH: usize = 1 << 16;

/// The model's network, if it would be run exactly as llama.cpp runs it.
pub fn runnable(model: &Model) -> Result<Network> {
    let mut network = Network::of(model)?;
    if let Some(setting) = &network.omitted_setting {
        bail!(Unsupported, "{setting}");
    }
    for block in network.blocks.iter().filter(|block| matches!(block.part, Part::Experts(_))) {
        let has_usual_norms = block.pre_norm.is_some() && block.post_norm.is_none();
        ensure!(has_usual_norms, Unsupported, "its experts have no norm before them, or have one after");
    }
    let widest = network.sites().map(|id| network.site(id).width()).max().unwrap_or(0);
    ensure!(widest <= MAX_WIDTH, Unsupported, "its layers are {widest} wide, and the limit is {MAX_WIDTH}");
    let picked = network.blocks.iter().filter_map(|block| Some(block.part.indexer()?.top_k));
    network.context = picked.fold(network.context, usize::min);
    Ok(network)
}

pub fn network_to_run(model: &Model) -> Result<Network> {
    runnable(model).with_context(|| cannot_run(model))
}

/// `wanted` is what needs that, as a noun.
pub fn check_predicts_tokens(network: &Network, wanted: &str) -> Result<()> {
    let Some(pooling) = network.pooling() else { return Ok(()) };
    bail!(Unsupported, "it is {}, and {wanted} is for a model that predicts tokens", pooling.describe());
}

pub fn tokenizer_to_run(model: &Model) -> Result<Tokenizer> {
    Tokenizer::of(model).with_context(|| cannot_run(model))
}

fn cannot_run(model: &Model) -> String {
    format!("{}: qtool cannot run this model", model.path().display())
}
