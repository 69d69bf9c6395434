//! How the tensors of a Hugging Face checkpoint are named, against GGUF's.

use super::layout::*;

#[derive(Clone, Copy)]
pub struct CheckpointNames {
    /// What names may start with.
    pub prefix: &'static str,
    /// What comes between that and a layer's number.
    pub layer_prefix: &'static str,
    pub globals: &'static [Rename],
    /// In groups, so that families can share them.
    pub in_layers: &'static [&'static [Rename]],
}

/// A checkpoint's name, GGUF's, and what happens between them. Names lack `.weight` and `.bias`, unless they go together
/// with no other tensor. A `*` stands for an expert's number, and the experts are stacked. One tensor may give several.
pub type Rename = (&'static str, &'static str, Layout);

/// One tensor of a GGUF that a tensor of a checkpoint goes into.
pub struct Renamed {
    pub name: String,
    pub layout: Layout,
    /// Its place in a stack.
    pub expert: Option<usize>,
}

pub const NORMS: &[Rename] = &[("input_layernorm", "attn_norm", same), ("post_attention_layernorm", "ffn_norm", same)];

/// For the families whose GGUF keeps the checkpoint's name for the norm before the feed-forward sublayer.
pub const POST_ATTENTION_NORMS: &[Rename] = &post_attention_norms(same);
pub const HEAD_NORMS: &[Rename] = &head_norms(same);

/// For rope that pairs halves.
pub const ATTENTION: &[Rename] = &attention(same);
pub const ATTENTION_WITH_ROPE_NEIGHBOURS: &[Rename] = &attention(rope_neighbours);

pub const GATED_MLP: &[Rename] =
    &[("mlp.gate_proj", "ffn_gate", same), ("mlp.up_proj", "ffn_up", same), ("mlp.down_proj", "ffn_down", same)];

/// Each expert by itself, as most are published, and then fused, as transformers 5 holds them.
pub const EXPERTS: &[Rename] = &[
    ("mlp.gate", "ffn_gate_inp", float32),
    ("mlp.experts.*.gate_proj", "ffn_gate_exps", same),
    ("mlp.experts.*.up_proj", "ffn_up_exps", same),
    ("mlp.experts.*.down_proj", "ffn_down_exps", same),
    ("mlp.experts.gate_up_proj", "ffn_gate_exps", first_half),
    ("mlp.experts.gate_up_proj", "ffn_up_exps", second_half),
    ("mlp.experts.down_proj", "ffn_down_exps", same),
];

pub const fn post_attention_norms(gain: Layout) -> [Rename; 2] {
    [("input_layernorm", "attn_norm", gain), ("post_attention_layernorm", "post_attention_norm", gain)]
}

pub const fn head_norms(gain: Layout) -> [Rename; 2] {
    [("self_attn.q_norm", "attn_q_norm", gain), ("self_attn.k_norm", "attn_k_norm", gain)]
}

/// What a draft (multi-token prediction) layer has besides the tensors of any other.
pub const fn draft(gain: Layout) -> [Rename; 6] {
    [
        ("eh_proj", "nextn.eh_proj", same),
        ("embed_tokens", "nextn.embed_tokens", same),
        ("enorm", "nextn.enorm", gain),
        ("hnorm", "nextn.hnorm", gain),
        ("shared_head.norm", "nextn.shared_head_norm", gain),
        ("shared_head.head", "nextn.shared_head_head", same),
    ]
}

pub const fn globals(gain: Layout) -> [Rename; 3] {
    [("embed_tokens", "token_embd", same), ("norm", "output_norm", gain), ("lm_head", "output", same)]
}

const fn attention(rotated: Layout) -> [Rename; 4] {
    [
        ("self_attn.q_proj", "attn_q", rotated),
        ("self_attn.k_proj", "attn_k", rotated),
        ("self_attn.v_proj", "attn_v", same),
        ("self_attn.o_proj", "attn_output", same),
    ]
}

impl CheckpointNames {
    /// As transformers names Llama and the many models that follow it.
    pub const fn like_llama(in_layers: &'static [&'static [Rename]]) -> Self {
        Self { prefix: "model.", layer_prefix: "layers.", globals: const { &globals(same) }, in_layers }
    }

    pub const fn with_globals(self, globals: &'static [Rename]) -> Self {
        Self { globals, ..self }
    }

    /// Empty for a name that is not the family's.
    pub fn rename(&self, name: &str) -> Vec<Renamed> {
        let name = name.strip_prefix(self.prefix).unwrap_or(name);
        // Fused experts are parameters of their own, with no suffix.
        let (stem, suffix) = match name.rsplit_once('.') {
            Some((stem, suffix @ ("weight" | "bias"))) => (stem, suffix),
            _ => (name, "weight"),
        };
        let in_layer = stem.strip_prefix(self.layer_prefix).and_then(|rest| rest.split_once('.'));
        let (prefix, stem, renames) = match in_layer.and_then(|(layer, rest)| Some((layer.parse::<u32>().ok()?, rest)))
        {
            Some((layer, rest)) => (format!("blk.{layer}."), rest, self.in_layers),
            None => (String::new(), stem, std::slice::from_ref(&self.globals)),
        };
        let renamed = |&(theirs, ours, layout): &Rename| {
            let expert = match theirs.split_once('*') {
                Some((before, after)) => Some(stem.strip_prefix(before)?.strip_suffix(after)?.parse().ok()?),
                None if theirs == stem => None,
                None => return None,
            };
            let is_whole = ours.ends_with(".bias") || ours.ends_with(".scale") || ["ssm_a", "ssm_d"].contains(&ours);
            let name = if is_whole { format!("{prefix}{ours}") } else { format!("{prefix}{ours}.{suffix}") };
            Some(Renamed { name, layout, expert })
        };
        renames.iter().copied().flatten().filter_map(renamed).collect()
    }
}
