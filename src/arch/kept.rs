//! The tensors that keep their type whatever the preset, by name, as llama-quantize has them.

use super::diffusion;
use super::roles::adapted_matrix;
use crate::model::Tensor;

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
    // llama.cpp transposes Gemma 3's as it runs, which it cannot do to blocks.
    ("a projector's last matrix", &["^mm.input_projection."]),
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
    (&["glm-dsa"], &["indexer.proj"]),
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
