//! Llama, with Mistral and the many models that have its layers. A GGUF of this family may have experts, as Mixtral does.

use crate::arch::builder::Builder;
use crate::arch::checkpoint::{ATTENTION_WITH_ROPE_NEIGHBOURS, CheckpointNames, GATED_MLP, NORMS};
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::network::*;
use crate::error::Result;

pub static LLAMA: Family = Family {
    name: "llama",
    model_types: &["llama", "mistral"],
    tied_by_default: false,
    convert_config,
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION_WITH_ROPE_NEIGHBOURS, GATED_MLP]),
    network,
};

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    conversion.takes_rope_factors = true;
    conversion.like_llama()
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    let rope = model.rope(Pairing::Neighbours)?;
    model.decoder(NormKind::Rms, |layer| Ok((layer.attention(Some(&rope))?, layer.swiglu_or_experts()?)))
}
