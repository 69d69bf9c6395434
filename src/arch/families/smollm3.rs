//! SmolLM3: Llama, but every fourth layer has no rope.

use serde_json::json;

use crate::arch::builder::Builder;
use crate::arch::checkpoint::{ATTENTION_WITH_ROPE_NEIGHBOURS, CheckpointNames, GATED_MLP, NORMS};
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::network::*;
use crate::error::{Result, ensure};

/// llama.cpp reads no key for this, and assumes it.
const NO_ROPE_INTERVAL: usize = 4;

pub static SMOLLM3: Family = Family {
    name: "smollm3",
    model_types: &["smollm3"],
    tied_by_default: true,
    convert_config,
    checkpoint: CheckpointNames::like_llama(&[NORMS, ATTENTION_WITH_ROPE_NEIGHBOURS, GATED_MLP]),
    network,
};

fn has_rope(layer: usize) -> bool {
    !(layer + 1).is_multiple_of(NO_ROPE_INTERVAL)
}

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    // Despite its name, the list has a 1 for each layer that has rope.
    match conversion.config["no_rope_layers"].as_array() {
        Some(flags) => ensure!(
            flags
                .iter()
                .enumerate()
                .all(|(layer, flag)| *flag == u8::from(has_rope(layer)) || *flag == has_rope(layer)),
            Unsupported,
            "no_rope_layers does not leave out every fourth layer and no other, as llama.cpp's smollm3 does"
        ),
        None => conversion.require("no_rope_layer_interval", json!([NO_ROPE_INTERVAL]))?,
    }
    // llama.cpp loads neither kind of bias for this family.
    conversion.require("attention_bias", json!([false]))?;
    conversion.require("mlp_bias", json!([false]))?;
    conversion.defaults(json!({ "rope_theta": 2e6 }));
    conversion.like_llama()
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    let rope = model.rope(Pairing::Neighbours)?;
    let score_scale = model.number("attention.scale");
    model.decoder(NormKind::Rms, |layer| {
        let mut attention = layer.attention(has_rope(layer.layer).then_some(&rope))?;
        attention.scoring.scale = score_scale.unwrap_or(attention.scoring.scale);
        Ok((attention, layer.swiglu()?))
    })
}
