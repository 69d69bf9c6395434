//! SigLIP's vision transformer, which several projectors start with.

use serde_json::{Value as Json, json};

use super::tower::Blocks;
use crate::arch::checkpoint::Rename;
use crate::arch::config::Conversion;
use crate::arch::layout::{Layout, float32, same};
use crate::error::Result;

pub const BLOCKS: Blocks = Blocks::vision(
    "vision_tower.encoder.layers.",
    &[&[
        ("layer_norm1", "ln1", same),
        ("self_attn.q_proj", "attn_q", same),
        ("self_attn.k_proj", "attn_k", same),
        ("self_attn.v_proj", "attn_v", same),
        ("self_attn.out_proj", "attn_out", same),
        ("layer_norm2", "ln2", same),
        ("mlp.fc1", "ffn_up", same),
        ("mlp.fc2", "ffn_down", same),
    ]],
);

/// It pools a picture for contrastive training.
pub const HEAD: &str = "vision_tower.head.";

pub const fn globals(patches: Layout) -> [Rename; 3] {
    [
        ("vision_tower.embeddings.patch_embedding", "v.patch_embd", patches),
        ("vision_tower.embeddings.position_embedding", "v.position_embd", float32),
        ("vision_tower.post_layernorm", "v.post_ln", same),
    ]
}

pub fn convert_config(conversion: &mut Conversion, processor: &Json) -> Result<()> {
    conversion.defaults(json!({
        "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
        "image_size": 224, "patch_size": 16, "layer_norm_eps": 1e-6,
    }));
    conversion.gelu("hidden_act")?;
    conversion.vision_encoder("layer_norm_eps", processor)
}
