//! What a tensor is for, judged by its name as llama-quantize does. Unlike a network, this works on any GGUF.

use super::diffusion;
use crate::model::{Model, Tensor};

pub const EMBEDDING: &str = "token_embd.weight";
pub const PER_LAYER_EMBEDDING: &str = "per_layer_token_embd.weight";
pub const OUTPUT: &str = "output.weight";
/// What an adapter puts after a matrix's name, for its two factors.
pub const LORA_A: &str = ".lora_a";
pub const LORA_B: &str = ".lora_b";
pub const ROPE_FACTORS: &str = "rope_freqs.weight";

/// The matrices of a layer, in the order in which a token meets them.
pub const LAYER_ORDER: [&str; 8] =
    ["attn_qkv", "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Output,
    Embedding,
    Value,
    Key,
    Query,
    AttentionOutput,
    Up,
    Gate,
    Down,
    Other,
}

/// The first part that a name contains decides.
const ROLES_BY_PART: &[(&str, Role)] = &[
    ("attn_qkv.weight", Role::Value),
    ("attn_qkv_gate.weight", Role::Value),
    ("attn_kv_b.weight", Role::Value),
    ("attn_v.weight", Role::Value),
    ("attn_k.weight", Role::Key),
    ("attn_q.weight", Role::Query),
    ("attn_output.weight", Role::AttentionOutput),
    ("ffn_up", Role::Up),
    ("ffn_gate", Role::Gate),
    ("ffn_down", Role::Down),
];

impl Role {
    pub fn of(name: &str) -> Self {
        match name {
            OUTPUT => Self::Output,
            EMBEDDING | PER_LAYER_EMBEDDING => Self::Embedding,
            _ if adapted_matrix(name).is_some() => Self::Other,
            _ => ROLES_BY_PART.iter().find(|(part, _)| name.contains(part)).map_or(Self::Other, |(_, role)| *role),
        }
    }

    /// A tied embedding counts as the output matrix.
    pub fn in_model(name: &str, is_tied: bool) -> Self {
        match Self::of(name) {
            Self::Embedding if is_tied => Self::Output,
            role => role,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Output => "output",
            Self::Embedding => "embedding",
            Self::Value => "attention values",
            Self::Key => "attention keys",
            Self::Query => "attention queries",
            Self::AttentionOutput => "attention output",
            Self::Up => "feed-forward up",
            Self::Gate => "feed-forward gate",
            Self::Down => "feed-forward down",
            Self::Other => "other matrices",
        }
    }
}

/// For a factor of an adapter, the matrix that it changes.
pub fn adapted_matrix(name: &str) -> Option<&str> {
    name.strip_suffix(LORA_A).or(name.strip_suffix(LORA_B))
}

/// Whether the embedding serves as the output matrix too.
pub fn is_tied(model: &Model) -> bool {
    model.tensor(OUTPUT).is_none()
}

/// Whether one matrix makes queries, keys and values.
pub fn is_fused_qkv(name: &str) -> bool {
    name.contains("attn_qkv")
}

/// Whether a token meets only some of the matrices in the stack.
pub fn is_routed(name: &str) -> bool {
    name.contains("_exps")
}

/// The first tensor of a draft (multi-token prediction) layer.
pub fn draft_projection(layer: usize) -> String {
    format!("blk.{layer}.nextn.eh_proj.weight")
}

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

/// The norm whose output a matrix multiplies, where it has the usual name.
pub fn norm_before<'a>(model: &'a Model, matrix: &Tensor) -> Option<&'a Tensor> {
    let name = matrix.name();
    let norm = match Role::in_model(&name, is_tied(model)) {
        Role::Query | Role::Key | Role::Value => format!("blk.{}.attn_norm.weight", layer_of(&name)?),
        Role::Up | Role::Gate => format!("blk.{}.ffn_norm.weight", layer_of(&name)?),
        Role::Output => "output_norm.weight".into(),
        _ => return None,
    };
    model.tensor(&norm).filter(|norm| norm.weights() == matrix.row_length())
}

/// For a gate matrix, the up matrix that it gates.
pub fn up_for_gate<'a>(model: &'a Model, gate: &Tensor) -> Option<&'a Tensor> {
    let name = gate.name();
    model.tensor(&name.replace("ffn_gate", "ffn_up")).filter(|_| name.contains("ffn_gate"))
}

/// What follows `blk.N.`.
pub fn within_layer(name: &str) -> &str {
    name.splitn(3, '.').last().unwrap_or_default()
}

/// The name of the same tensor in another layer.
pub fn in_layer(name: &[u8], layer: u64) -> Vec<u8> {
    [format!("blk.{layer}.").as_bytes(), name.splitn(3, |&byte| byte == b'.').last().unwrap_or_default()].concat()
}

/// The `N` of `blk.N.`.
pub fn layer_of(name: &str) -> Option<u64> {
    name.strip_prefix("blk.")?.split_once('.')?.0.parse().ok()
}

/// One more than the highest layer among `names`.
pub fn numbered_layers(names: impl Iterator<Item = String>) -> u64 {
    names.filter_map(|name| layer_of(&name)).max().map_or(0, |last| last.saturating_add(1))
}

/// Whether a runtime looks rows up in the tensor, as against multiplying by it.
pub fn is_read_by_row(name: &str) -> bool {
    ["embd", "embed", "token_types"].iter().any(|part| name.contains(part))
}

/// Names that llama.cpp never quantizes, by what they are.
#[rustfmt::skip]
const KEPT_PARTS: &[(&str, &[&str])] = &[
    ("a norm", &["_norm.weight"]),
    ("an expert router", &["ffn_gate_inp.weight", "ffn_gate_tid2eid.weight"]),
    ("a small matrix", &[
        "altup", "laurel", "per_layer_model_proj", "ssm_conv1d", "shortconv.conv.weight",
        "indexer.k_proj.weight", "indexer.q_proj.weight", "attn_rel_b.weight", "engram_gate.weight",
    ]),
    ("an RWKV mixing weight", &[
        "time_mix_first.weight", "time_mix_w0.weight", "time_mix_w1.weight", "time_mix_w2.weight",
        "time_mix_v0.weight", "time_mix_v1.weight", "time_mix_v2.weight",
        "time_mix_a0.weight", "time_mix_a1.weight", "time_mix_a2.weight", "time_mix_g1.weight", "time_mix_g2.weight",
        "time_mix_decay_w1.weight", "time_mix_decay_w2.weight", "time_mix_lerp_fused.weight",
    ]),
    ("a vision or audio table", &[
        ".position_embd", "sam.pos_embd", "sam.neck.", "sam.net_", ".rel_pos", ".patch_embd", ".patch_merger",
        "a.rvq.codebook", "mm.a.code_embd", "conv2d_spatial.weight", "conv_dw", "^a.conv1d.", "^a.gen.wav.quant.",
    ]),
];

pub const GLM5_NEXT: &str = "glm5-next";

/// What it keeps in some architectures alone. A part that starts with `^` must start the name.
#[rustfmt::skip]
const KEPT_BY_ARCHITECTURE: &[(&[&str], &[&str])] = &[
    (&[GLM5_NEXT], &[
        "hc_", "indexer_compressor_gate", "indexer_compressor_ape",
        "ssm_f_a.weight", "ssm_f_b.weight", "ssm_g_a.weight", "ssm_g_b.weight", "ssm_beta.weight",
        "attn_kv_a_mqa.weight", "attn_k_b.weight", "attn_v_b.weight",
    ]),
    (&[GLM5_NEXT, "kimi-k31"], &["indexer.attn_q_b", "indexer.attn_k", "indexer.proj"]),
    (&["inkling2", "inkling2_loop"], &["_conv.weight", "_clip.weight", "_res_query.weight", "attn_rel_bias.weight", ".loop_"]),
    (&["limite"], &["attn_gate.weight", "attn_ve_gate.weight", "mudd_"]),
    (&["metis16"], &["^depth_mem_", "^cont_", "stream_embd", "attn_pass_lora", "ffn_exp_embd", "hc_"]),
    (&["vllm-decision2"], &["^decision."]),
    (&["xing4_0"], &["hc_"]),
    (&["zaya1"], &["ffn_router_", "cca_conv_grp"]),
];

/// Why a tensor keeps its type whatever the preset, if it does.
pub fn reason_to_keep(tensor: &Tensor, architecture: &str) -> Option<&'static str> {
    let name = tensor.name();
    let has = |part: &&str| part.strip_prefix('^').map_or(name.contains(part), |start| name.starts_with(start));
    let contains_any = |parts: &[&str]| parts.iter().any(has);
    if tensor.trimmed_shape().len() < 2 {
        Some("one-dimensional")
    } else if !adapted_matrix(&name).unwrap_or(&name).ends_with("weight") {
        Some("not a weight")
    } else if !tensor.format().is_quantized() && !tensor.format().can_decode() {
        Some("integers")
    } else if name == "position_embd.weight" || name == "token_types.weight" {
        Some("a position or token-type table")
    } else if let Some(parts) = diffusion::kept_parts(architecture) {
        let convolves = tensor.trimmed_shape().len() > 2;
        contains_any(parts)
            .then_some("an input or output layer of a diffusion model")
            .or(convolves.then_some("a convolution"))
    } else if KEPT_BY_ARCHITECTURE.iter().any(|(names, parts)| names.contains(&architecture) && contains_any(parts)) {
        Some("a small matrix")
    } else {
        KEPT_PARTS.iter().find(|(_, parts)| contains_any(parts)).map(|(reason, _)| *reason)
    }
}
