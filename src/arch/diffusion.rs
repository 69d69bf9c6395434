//! Image and video models in GGUF, as ComfyUI-GGUF names and quantizes them.

/// For each architecture, the layers that lead into the network and out of it, which stay as they are. A part that starts
/// with `^` must start the name.
#[rustfmt::skip]
const KEPT: &[(&[&str], &[&str])] = &[
    (&["flux", "hyvid"], &["txt_in.", "img_in.", "time_in.", "vector_in.", "guidance_in.", "final_layer."]),
    (&["sd1", "sdxl"], &[
        "class_embedding.", "time_embedding.", "add_embedding.", "time_embed.", "label_emb.", "conv_in.", "conv_out.",
        "^input_blocks.0.0.", "^out.2.",
    ]),
    (&["sd3"], &[
        "final_layer.", "time_text_embed.", "context_embedder.", "t_embedder.", "y_embedder.", "x_embedder.", "^proj_out.",
    ]),
    (&["aura"], &["t_embedder.", "init_x_linear.", "^modF.1.", "^cond_seq_linear.", "^final_linear."]),
    (&["ltxv"], &["adaln_single.", "caption_projection.", "patchify_proj.", "proj_out."]),
    (&["wan"], &[
        "modulation.", "patch_embedding.", "text_embedding.", "time_projection.", "time_embedding.", "img_emb.", "head.",
    ]),
    (&["hidream"], &["p_embedder.", "t_embedder.", "x_embedder.", "final_layer.", ".ff_i.gate.", "caption_projection."]),
    (&["cosmos"], &["p_embedder.", "t_embedder.", "t_embedding_norm.", "x_embedder.", "pos_embedder.", "final_layer."]),
    (&["lumina2"], &["t_embedder.", "x_embedder.", "final_layer.", "cap_embedder.", "context_refiner.", "noise_refiner."]),
    // Its quantizer has no list for this one; these are the same layers as in the others.
    (&["qwen_image"], &["txt_in.", "img_in.", "time_text_embed.", "norm_out.", "^proj_out."]),
];

pub fn is_diffusion(architecture: &str) -> bool {
    kept_parts(architecture).is_some()
}

/// None unless it is a diffusion model's.
pub(super) fn kept_parts(architecture: &str) -> Option<&'static [&'static str]> {
    KEPT.iter().find(|(names, _)| names.contains(&architecture)).map(|(_, parts)| *parts)
}
