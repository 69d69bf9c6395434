//! How the tensors of a Hugging Face checkpoint are named and laid out, against GGUF's.

use Layout::*;

pub struct CheckpointNames {
    /// What names may start with.
    pub prefix: &'static str,
    /// What comes between that and a layer's number.
    pub layer_prefix: &'static str,
    pub globals: &'static [Rename],
    /// In groups, so that families can share them.
    pub in_layers: &'static [&'static [Rename]],
}

/// A checkpoint's name, GGUF's, and what happens between them. Names lack `.weight` and `.bias`. A `*` stands for an
/// expert's number, and the experts are stacked. One tensor of the checkpoint may give several.
pub type Rename = (&'static str, &'static str, Layout);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Same,
    /// The checkpoint has a row for each input.
    Transposed,
    /// The rows of each head are reordered, so that the two which rope rotates together are neighbours.
    RopeNeighbours,
    /// Of each matrix's rows.
    FirstHalf,
    SecondHalf,
    /// llama.cpp's converter keeps routers in f32, as it does every vector.
    Float32,
}

/// One tensor of a GGUF that a tensor of a checkpoint goes into.
pub struct Renamed {
    pub name: String,
    pub layout: Layout,
    /// Its place in a stack.
    pub expert: Option<usize>,
}

pub const NORMS: &[Rename] = &[("input_layernorm", "attn_norm", Same), ("post_attention_layernorm", "ffn_norm", Same)];

/// For rope that pairs halves.
pub const ATTENTION: &[Rename] = &attention(Same);
pub const ATTENTION_WITH_ROPE_NEIGHBOURS: &[Rename] = &attention(RopeNeighbours);

pub const SWIGLU: &[Rename] =
    &[("mlp.gate_proj", "ffn_gate", Same), ("mlp.up_proj", "ffn_up", Same), ("mlp.down_proj", "ffn_down", Same)];

const fn attention(rotated: Layout) -> [Rename; 4] {
    [
        ("self_attn.q_proj", "attn_q", rotated),
        ("self_attn.k_proj", "attn_k", rotated),
        ("self_attn.v_proj", "attn_v", Same),
        ("self_attn.o_proj", "attn_output", Same),
    ]
}

impl CheckpointNames {
    /// As transformers names Llama and the many models that follow it.
    pub const fn like_llama(in_layers: &'static [&'static [Rename]]) -> Self {
        let globals =
            &[("embed_tokens", "token_embd", Same), ("norm", "output_norm", Same), ("lm_head", "output", Same)];
        Self { prefix: "model.", layer_prefix: "layers.", globals, in_layers }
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
            Some(Renamed { name: format!("{prefix}{ours}.{suffix}"), layout, expert })
        };
        renames.iter().copied().flatten().filter_map(renamed).collect()
    }
}
