//! The text model of Qwen3-VL: Qwen3, with a rope that also tells where in a picture a token is.

use serde_json::json;

use super::qwen::{self, QWEN3, QWEN3_MOE};
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::error::Result;
use crate::model::Value;

pub static QWEN3_VL: Family = Family { name: "qwen3vl", model_types: &[], convert_config, ..QWEN3 };

pub static QWEN3_VL_MOE: Family =
    Family { name: "qwen3vlmoe", model_types: &[], convert_config: convert_moe_config, ..QWEN3_MOE };

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    qwen::convert_qwen3_config(conversion)?;
    conversion.rope_sections([24, 20, 20])?;
    let deepstack = conversion.config["vision_config"]["deepstack_visual_indexes"].as_array().map_or(3, Vec::len);
    conversion.set("n_deepstack_layers", Value::U32(deepstack as u32));
    Ok(())
}

fn convert_moe_config(conversion: &mut Conversion) -> Result<()> {
    // transformers has no setting for it in this family.
    conversion.config["norm_topk_prob"] = json!(true);
    conversion.may_turn_experts = true;
    convert_config(conversion)?;
    qwen::convert_experts(conversion)
}
