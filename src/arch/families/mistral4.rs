//! Mistral 4: DeepSeek-V3 with a softmax router, and queries that grow with their position, as in Mistral 3.

use serde_json::json;

use super::deepseek::{self, DEEPSEEK2};
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::error::Result;
use crate::model::Value;

/// A value of `expert_gating_func`.
const SOFTMAX_ROUTER: Value = Value::U32(1);

pub static MISTRAL4: Family = Family { name: "mistral4", model_types: &["mistral4"], convert_config, ..DEEPSEEK2 };

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    conversion.defaults(json!({
        "first_k_dense_replace": 0, "routed_scaling_factor": 1, "n_group": 1, "topk_group": 1, "q_lora_rank": 1024,
        "n_shared_experts": 1,
    }));
    // Here it says only that the rotated part is not all of a key, which the sizes say too.
    conversion.config["partial_rotary_factor"] = 1.into();
    for place in ["rope_parameters", "rope_scaling"] {
        conversion.config.get_mut(place).and_then(|rope| rope.as_object_mut()?.remove("partial_rotary_factor"));
    }
    deepseek::convert_config(conversion)?;
    conversion.set("expert_gating_func", SOFTMAX_ROUTER);
    let rope = conversion.rope_settings()?;
    if let Some(growth) = rope.weight("llama_4_scaling_beta")? {
        conversion.set("attention.temperature_scale", Value::F32(growth));
        conversion.set("attention.temperature_length", Value::U32(conversion.original_context(&rope)?));
    }
    Ok(())
}
