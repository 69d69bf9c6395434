//! Models to test with.

use super::gguf::Builder;
pub use super::seeded::noise;

/// One matrix of noise, in a model of no known architecture.
pub fn one_matrix(columns: u64, rows: u64) -> Builder {
    Builder::default().f32("blk.0.ffn_up.weight", &[columns, rows], &noise(1, columns * rows))
}

/// The outline of a transformer.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub architecture: &'static str,
    pub layers: u32,
    pub width: u64,
    pub heads: u32,
    pub key_heads: u32,
    pub experts: u32,
    pub tied: bool,
}

pub const TINY: Shape =
    Shape { architecture: "llama", layers: 2, width: 256, heads: 4, key_heads: 2, experts: 0, tied: true };

const VOCABULARY: u64 = 3 + 256;

impl Shape {
    fn keys(&self) -> Builder {
        let key = |name: &str| format!("{}.{name}", self.architecture);
        let keys = Builder::default()
            .text("general.architecture", self.architecture)
            .text("general.name", "tiny")
            .number("general.file_type", 1)
            .number(&key("block_count"), self.layers)
            .number(&key("context_length"), 512)
            .number(&key("embedding_length"), self.width as u32)
            .number(&key("feed_forward_length"), self.width as u32)
            .number(&key("attention.head_count"), self.heads)
            .number(&key("attention.head_count_kv"), self.key_heads)
            .key(&key("attention.layer_norm_rms_epsilon"), 6, &1e-5f32.to_le_bytes())
            .key(&key("attention.layer_norm_epsilon"), 6, &1e-5f32.to_le_bytes());
        match self.experts {
            0 => keys,
            experts => keys.number(&key("expert_count"), experts).number(&key("expert_used_count"), 2),
        }
    }

    fn tensors(&self) -> Vec<(String, Vec<u64>)> {
        let width = self.width;
        let mut tensors = vec![("token_embd".to_owned(), vec![width, VOCABULARY]), ("output_norm".into(), vec![width])];
        tensors.extend((!self.tied).then(|| ("output".into(), vec![width, VOCABULARY])));
        for layer in 0..self.layers {
            let mut add = |name: &str, shape: &[u64]| tensors.push((format!("blk.{layer}.{name}"), shape.to_vec()));
            let keys = width * u64::from(self.key_heads) / u64::from(self.heads);
            add("attn_norm", &[width]);
            add("ffn_norm", &[width]);
            for (name, rows) in [("attn_q", width), ("attn_k", keys), ("attn_v", keys), ("attn_output", width)] {
                add(name, &[width, rows]);
            }
            for name in ["ffn_gate", "ffn_up", "ffn_down"] {
                match self.experts {
                    0 => add(name, &[width, width]),
                    experts => add(&format!("{name}_exps"), &[width, width, experts.into()]),
                }
            }
            if self.experts > 0 {
                add("ffn_gate_inp", &[width, self.experts.into()]);
            }
        }
        tensors.into_iter().map(|(name, shape)| (name + ".weight", shape)).collect()
    }

    /// Enough to plan with: every weight is zero.
    pub fn hollow(&self) -> Builder {
        self.tensors().iter().fold(self.keys(), |model, (name, shape)| model.zeros(name, shape))
    }

    /// The same, with enough to tokenize with.
    pub fn with_vocabulary(&self) -> Builder {
        self.tensors().iter().fold(self.keys_and_vocabulary(), |model, (name, shape)| model.zeros(name, shape))
    }

    fn keys_and_vocabulary(&self) -> Builder {
        let special = ["<unk>", "<s>", "</s>"].map(Vec::from);
        let tokens: Vec<_> =
            special.into_iter().chain((0..256).map(|byte| format!("<0x{byte:02X}>").into_bytes())).collect();
        let token_types: Vec<_> =
            [2, 3, 3].into_iter().chain([6; 256]).map(|kind: i32| kind.to_le_bytes().to_vec()).collect();
        self.keys().text("tokenizer.ggml.model", "llama").array("tokenizer.ggml.tokens", 8, &tokens).array(
            "tokenizer.ggml.token_type",
            5,
            &token_types,
        )
    }

    /// A model that llama.cpp runs.
    pub fn random(&self) -> Builder {
        self.random_with(|_, _| {})
    }

    /// `change` is given each tensor's name and weights.
    pub fn random_with(&self, change: impl Fn(&str, &mut [f32])) -> Builder {
        let mut model = self.keys_and_vocabulary();
        for (seed, (name, shape)) in (1..).zip(self.tensors()) {
            let count = shape.iter().product();
            let mut weights = if shape.len() == 1 { vec![1.0; count as usize] } else { noise(seed, count) };
            change(&name, &mut weights);
            model =
                if shape.len() == 1 { model.f32(&name, &shape, &weights) } else { model.f16(&name, &shape, &weights) };
        }
        model
    }
}

/// An importance matrix in the GGUF layout: each entry's name, sums, and count for each expert.
pub fn imatrix(entries: &[(&str, Vec<f32>, &[f32])]) -> Builder {
    let keys = Builder::default()
        .text("general.type", "imatrix")
        .array("imatrix.datasets", 8, &[b"/home/private/wiki.txt".to_vec()])
        .number("imatrix.chunk_count", 7)
        .number("imatrix.chunk_size", 512);
    entries.iter().fold(keys, |file, (name, sums, counts)| {
        let experts = counts.len() as u64;
        file.f32(&format!("{name}.in_sum2"), &[sums.len() as u64 / experts, experts], sums).f32(
            &format!("{name}.counts"),
            &[1, experts],
            counts,
        )
    })
}

/// Importance that is 100 in every seventh column from `first`, and 1 elsewhere.
pub fn spiky(columns: usize, first: usize) -> Vec<f32> {
    (0..columns).map(|column| if column % 7 == first { 100.0 } else { 1.0 }).collect()
}
