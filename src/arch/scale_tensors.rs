//! The `.scale` tensors that multiply a matrix's product, and which of them llama.cpp applies.

use super::family_of;
use super::loader::{ScaleUse, has_latent_attention, scale_use};
use super::network::Role;
use super::roles::{draft_projection, is_routed, layer_of, within_layer};
use crate::format::{Format, registry};
use crate::model::{Model, Tensor};

/// Whether llama.cpp multiplies a matrix's product by the `.scale` tensor of the same name. It loads one for DeepSeek's
/// queries, and never uses it. The graphs of a few families leave most out.
pub fn is_scale_applied(name: &str, architecture: &str) -> bool {
    takes_scale(name)
        && scale_use(architecture) != ScaleUse::Never
        && !(has_latent_attention(architecture) && Role::from_name(name) == Role::Query)
}

/// Whether llama.cpp b9222 loads a `.scale` of this name, and then may run without it.
fn is_beyond_b9222(name: &str, architecture: &str) -> bool {
    match scale_use(architecture) {
        ScaleUse::AfterB9222 => true,
        ScaleUse::InFeedForwardAfterB9222 => name.contains(".ffn_"),
        ScaleUse::Always | ScaleUse::Never => false,
    }
}

/// Whether llama.cpp b9222 would load a model with these tensors and leave out some `.scale`, or apply it to a bias.
pub fn has_scales_beyond_b9222(architecture: &str, names: &[String]) -> bool {
    let has = |end: &str| names.iter().any(|name| name.ends_with(end));
    names.iter().any(|name| name.ends_with(".scale") && is_beyond_b9222(name, architecture))
        || has("ffn_up.scale") && has("ffn_up.bias")
}

/// Whether every llama.cpp that loads the matrix in `format` would apply a `.scale` that qtool gave it. That is known only
/// for the families that qtool runs. GPT-2's graph leaves most scales out, and b9222 scales a bias with its matrix.
pub fn can_add_scale(model: &Model, matrix: &Tensor, format: &Format) -> bool {
    let (name, architecture) = (matrix.name(), model.metadata().architecture());
    let is_recent = *format == registry::F8_E4M3;
    family_of(model).is_ok()
        && architecture != "gpt2"
        && (is_recent || !is_beyond_b9222(&name, architecture))
        && is_scale_applied(&name, architecture)
        && matrix.weights() > 0
        && (matrix.experts() == 1 || is_routed(&name))
        && model.tensor(&name.replace(".weight", ".bias")).is_none()
        && layer_of(&name).is_none_or(|layer| model.tensor(&draft_projection(layer as usize)).is_none())
        && model.tensor(&scale_name(&name)).is_none() != scale_of(model, matrix).is_some()
}

pub fn scale_name(matrix: &str) -> String {
    format!("{}.scale", matrix.trim_end_matches(".weight"))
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
    if !name.ends_with(".weight") || !takes_scale(&name) {
        return None;
    }
    let scale = model.tensor(&scale_name(&name))?;
    Some(scale).filter(|scale| scale.weights() == matrix.experts() && scale.format().can_decode())
}
