//! Mistral 3 and Ministral 3: Llama with YaRN, and queries that grow with their position, as in Llama 4.

use serde_json::json;

use crate::arch::builder::Builder;
use crate::arch::checkpoint::*;
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::network::*;
use crate::error::Result;
use crate::model::Value;

pub static MISTRAL3: Family = Family {
    name: "mistral3",
    model_types: &["ministral3"],
    tied_by_default: false,
    convert_config,
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION_WITH_ROPE_NEIGHBOURS, GATED_MLP]),
    network,
};

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    if conversion.config["model_type"] == "ministral3" && conversion.config["rope_scaling"].is_null() {
        conversion.defaults(json!({ "rope_parameters": {
            "rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
            "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1,
        }}));
    }
    (conversion.takes_rope_factors, conversion.takes_yarn_bounds) = (true, true);
    let rope = conversion.rope_settings()?;
    if let Some(weight) = rope.weight("mscale_all_dim")? {
        conversion.set("rope.scaling.yarn_log_multiplier", Value::F32(weight));
    }
    if let Some(growth) = rope.weight("llama_4_scaling_beta")? {
        conversion.set("attention.temperature_scale", Value::F32(growth));
        conversion.set("rope.scaling.original_context_length", Value::U32(conversion.original_context(&rope)?));
    }
    conversion.like_llama()
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    let discount = model.number("rope.scaling.yarn_log_multiplier").unwrap_or(0.0);
    let rope = model.rope_over(Pairing::Neighbours, model.heads()?.width, discount)?;
    let period = model.original_context()?;
    let temperature = model.number("attention.temperature_scale").map(|growth| Temperature { growth, period });
    model.decoder(NormKind::Rms, |layer| {
        let mut attention = layer.attention(Some(&rope))?;
        attention.scoring.temperature = temperature;
        Ok((attention, layer.swiglu_or_experts()?))
    })
}
