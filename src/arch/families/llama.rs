//! Llama, with Mistral and the many models that have its layers. A GGUF of this family may have experts, as Mixtral does.

use serde_json::json;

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
    // A multimodal model's config has only the text model's settings that are not the usual ones.
    if conversion.config["text_config"].is_object() {
        let is_mistral = conversion.config["model_type"] == "mistral";
        conversion.defaults(json!({
            "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "rms_norm_eps": 1e-6,
            "intermediate_size": if is_mistral { 14_336 } else { 11_008 },
            "max_position_embeddings": if is_mistral { 131_072 } else { 2048 },
            "num_key_value_heads": is_mistral.then_some(8),
        }));
    }
    conversion.takes_rope_factors = true;
    conversion.like_llama()
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    let rope = model.rope(Pairing::Neighbours)?;
    model.decoder(NormKind::Rms, |layer| Ok((layer.attention(Some(&rope))?, layer.swiglu_or_experts()?)))
}
