//! The architectures that qtool imports and runs, as data.

/// A decoder-only transformer. Which of the optional tensors a model has tells the rest.
#[derive(Debug)]
pub struct Architecture {
    /// `general.architecture`.
    pub name: &'static str,
    /// Values of `model_type` in `config.json`.
    pub model_types: &'static [&'static str],
    pub norm: Norm,
    pub positions: Positions,
    pub activation: Activation,
    /// What a checkpoint's names may start with, and what comes before a layer's number.
    pub prefix: &'static str,
    pub layer_prefix: &'static str,
    /// A checkpoint's names and GGUF's, without `.weight` or `.bias`.
    pub globals: &'static [(&'static str, &'static str)],
    pub in_layers: &'static [(&'static str, &'static str)],
    /// Those of `in_layers`, by GGUF's name, that this architecture lacks.
    pub absent: &'static [&'static str],
    /// Whether checkpoints store the matrices of layers with a row for each input.
    pub transposed: bool,
    /// What `tie_word_embeddings` is unless a config says.
    pub tied: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Norm {
    Rms,
    Layer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Positions {
    /// A table that is added to the embedding.
    Learned,
    /// Rotary, turning values `2i` and `2i + 1` of a head together. Checkpoints have the other order.
    RotaryPairs,
    /// Rotary, turning values half a head apart together.
    RotaryHalves,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `silu(gate) * up`.
    GatedSilu,
    /// The tanh form.
    Gelu,
}

const LLAMA: Architecture = Architecture {
    name: "llama",
    model_types: &["llama", "mistral"],
    norm: Norm::Rms,
    positions: Positions::RotaryPairs,
    activation: Activation::GatedSilu,
    prefix: "model.",
    layer_prefix: "layers.",
    globals: &[("embed_tokens", "token_embd"), ("norm", "output_norm"), ("lm_head", "output")],
    in_layers: &[
        ("input_layernorm", "attn_norm"),
        ("self_attn.q_proj", "attn_q"),
        ("self_attn.k_proj", "attn_k"),
        ("self_attn.v_proj", "attn_v"),
        ("self_attn.q_norm", "attn_q_norm"),
        ("self_attn.k_norm", "attn_k_norm"),
        ("self_attn.o_proj", "attn_output"),
        ("post_attention_layernorm", "ffn_norm"),
        ("mlp.gate_proj", "ffn_gate"),
        ("mlp.up_proj", "ffn_up"),
        ("mlp.down_proj", "ffn_down"),
    ],
    absent: &["attn_q_norm", "attn_k_norm"],
    transposed: false,
    tied: false,
};

pub static ARCHITECTURES: &[Architecture] = &[
    LLAMA,
    Architecture { name: "qwen2", model_types: &["qwen2"], positions: Positions::RotaryHalves, ..LLAMA },
    Architecture { name: "qwen3", model_types: &["qwen3"], positions: Positions::RotaryHalves, absent: &[], ..LLAMA },
    Architecture {
        name: "gpt2",
        model_types: &["gpt2"],
        norm: Norm::Layer,
        positions: Positions::Learned,
        activation: Activation::Gelu,
        prefix: "transformer.",
        layer_prefix: "h.",
        globals: &[("wte", "token_embd"), ("wpe", "position_embd"), ("ln_f", "output_norm"), ("lm_head", "output")],
        in_layers: &[
            ("ln_1", "attn_norm"),
            ("attn.c_attn", "attn_qkv"),
            ("attn.c_proj", "attn_output"),
            ("ln_2", "ffn_norm"),
            ("mlp.c_fc", "ffn_up"),
            ("mlp.c_proj", "ffn_down"),
        ],
        absent: &[],
        transposed: true,
        tied: true,
    },
];

impl Architecture {
    /// GGUF's name for a checkpoint's tensor.
    pub fn gguf_name(&self, name: &str) -> Option<String> {
        let (stem, kind) = name.strip_prefix(self.prefix).unwrap_or(name).rsplit_once('.')?;
        let find = |table: &[(&str, &'static str)], stem| Some(table.iter().find(|(theirs, _)| *theirs == stem)?.1);
        match stem.strip_prefix(self.layer_prefix).and_then(|rest| rest.split_once('.')) {
            Some((layer, part)) => {
                Some(format!("blk.{}.{}.{kind}", layer.parse::<u32>().ok()?, find(self.in_layers, part)?))
            }
            None => Some(format!("{}.{kind}", find(self.globals, stem)?)),
        }
    }

    /// The metadata key for one of its settings.
    pub fn key(&self, setting: &str) -> String {
        format!("{}.{setting}", self.name)
    }

    pub fn epsilon_key(&self) -> String {
        self.key(match self.norm {
            Norm::Rms => "attention.layer_norm_rms_epsilon",
            Norm::Layer => "attention.layer_norm_epsilon",
        })
    }
}
