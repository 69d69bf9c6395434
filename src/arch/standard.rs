//! The shapes of well-known models, to time with generated weights. Saved runs are compared by these names, so a shape must
//! never change under its name.

use crate::model::{Metadata, Value};

pub struct Shape {
    pub name: &'static str,
    layers: u32,
    width: u32,
    hidden: u32,
    /// Those of queries and of keys, and the width of each.
    heads: [u32; 3],
    vocabulary: u32,
    is_tied: bool,
    /// How many there are, and how many a token uses. With none it is a Llama, and otherwise a Qwen3.
    experts: Option<[u32; 2]>,
}

const LLAMA_8B: Shape = Shape {
    name: "Llama-3-8B",
    layers: 32,
    width: 4096,
    hidden: 14_336,
    heads: [32, 8, 128],
    vocabulary: 128_256,
    is_tied: false,
    experts: None,
};
const TOY: Shape =
    Shape { name: "Toy-2M", layers: 2, width: 256, hidden: 512, heads: [2, 1, 128], vocabulary: 2048, ..LLAMA_8B };

pub const FULL_SIZE: [Shape; 3] = [
    Shape {
        name: "Llama-3.2-1B",
        layers: 16,
        width: 2048,
        hidden: 8192,
        heads: [32, 8, 64],
        is_tied: true,
        ..LLAMA_8B
    },
    LLAMA_8B,
    Shape {
        name: "Qwen3-30B-A3B",
        layers: 48,
        width: 2048,
        hidden: 768,
        heads: [32, 4, 128],
        vocabulary: 151_936,
        is_tied: false,
        experts: Some([128, 8]),
    },
];

/// For a device that would take hours over those.
pub const TOYS: [Shape; 3] = [
    TOY,
    Shape { name: "Toy-9M", width: 512, hidden: 2048, heads: [4, 1, 128], vocabulary: 1024, ..TOY },
    Shape { name: "Toy-8M-A3M", hidden: 256, experts: Some([16, 4]), ..TOY },
];

impl Shape {
    pub fn metadata(&self) -> Metadata {
        let family = if self.experts.is_some() { "qwen3moe" } else { "llama" };
        let [heads, key_heads, head] = self.heads;
        let mut counts = vec![
            ("block_count", self.layers),
            ("context_length", 131_072),
            ("embedding_length", self.width),
            ("feed_forward_length", self.hidden),
            ("attention.head_count", heads),
            ("attention.head_count_kv", key_heads),
            ("attention.key_length", head),
            ("attention.value_length", head),
        ];
        if let Some([all, used]) = self.experts {
            counts.extend([
                ("expert_count", all),
                ("expert_used_count", used),
                ("expert_feed_forward_length", self.hidden),
            ]);
        }
        let mut metadata = Metadata::default();
        metadata.set("general.architecture", family.into());
        for (key, count) in counts {
            metadata.set(&format!("{family}.{key}"), Value::U32(count));
        }
        metadata.set(&format!("{family}.attention.layer_norm_rms_epsilon"), Value::F32(1e-5));
        metadata.set(&format!("{family}.rope.freq_base"), Value::F32(5e5));
        metadata
    }

    /// Each one's name, and its dimensions with the row length first.
    pub fn tensors(&self) -> Vec<(String, Vec<u64>)> {
        let Self { width, hidden, vocabulary, heads: [heads, key_heads, head], .. } = *self;
        let mut in_layer = vec![
            ("attn_norm", vec![width]),
            ("attn_q", vec![width, heads * head]),
            ("attn_k", vec![width, key_heads * head]),
            ("attn_v", vec![width, key_heads * head]),
            ("attn_output", vec![heads * head, width]),
            ("ffn_norm", vec![width]),
        ];
        in_layer.extend(match self.experts {
            None => vec![
                ("ffn_gate", vec![width, hidden]),
                ("ffn_up", vec![width, hidden]),
                ("ffn_down", vec![hidden, width]),
            ],
            Some([experts, _]) => vec![
                ("attn_q_norm", vec![head]),
                ("attn_k_norm", vec![head]),
                ("ffn_gate_inp", vec![width, experts]),
                ("ffn_gate_exps", vec![width, hidden, experts]),
                ("ffn_up_exps", vec![width, hidden, experts]),
                ("ffn_down_exps", vec![hidden, width, experts]),
            ],
        });
        let mut all = vec![("token_embd".to_owned(), vec![width, vocabulary]), ("output_norm".into(), vec![width])];
        all.extend((!self.is_tied).then(|| ("output".into(), vec![width, vocabulary])));
        for layer in 0..self.layers {
            all.extend(in_layer.iter().map(|(name, shape)| (format!("blk.{layer}.{name}"), shape.clone())));
        }
        all.into_iter().map(|(name, shape)| (name + ".weight", shape.into_iter().map(u64::from).collect())).collect()
    }
}
