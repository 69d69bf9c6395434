//! The `.scale` tensors that multiply a matrix's product, and which of them llama.cpp applies.

use super::roles::{Role, within_layer};
use crate::model::{Model, Tensor};

/// Whether llama.cpp multiplies a matrix's product by the `.scale` tensor of the same name. It loads one for DeepSeek's
/// queries, and never uses it.
pub fn is_scale_applied(name: &str, architecture: &str) -> bool {
    takes_scale(name) && !(architecture == "deepseek2" && Role::of(name) == Role::Query)
}

/// Whether llama.cpp b9222 would load a model with these tensors and leave out some `.scale`, or apply it to a bias.
pub fn has_scales_beyond_b9222(architecture: &str, names: &[String]) -> bool {
    const LATER: [&str; 8] = ["deepseek2", "gemma3", "glm4moe", "granite", "mistral3", "qwen2", "qwen3next", "smollm3"];
    let has = |end: &str| names.iter().any(|name| name.ends_with(end));
    has(".scale") && LATER.contains(&architecture) || has("ffn_up.scale") && has("ffn_up.bias")
}

/// Whether llama.cpp loads a `.scale` tensor for a matrix.
pub fn takes_scale(name: &str) -> bool {
    const STEMS: [&str; 9] =
        ["attn_q", "attn_k", "attn_v", "attn_output", "attn_qkv", "attn_gate", "ssm_out", "ssm_alpha", "ssm_beta"];
    let stem = within_layer(name).trim_end_matches(".weight");
    let of_any_mlp = stem.trim_end_matches("_exps").trim_end_matches("_shexp");
    STEMS.contains(&stem) || ["ffn_gate", "ffn_up", "ffn_down"].contains(&of_any_mlp)
}

/// The `.scale` tensor that multiplies a matrix's product: one value, or one for each expert.
pub fn scale_of<'a>(model: &'a Model, matrix: &Tensor) -> Option<&'a Tensor> {
    let name = matrix.name();
    let scale = model.tensor(&format!("{}.scale", name.strip_suffix(".weight").filter(|_| takes_scale(&name))?))?;
    Some(scale).filter(|scale| scale.weights() == matrix.experts() && scale.format().can_decode())
}
