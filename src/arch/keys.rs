//! The types that llama.cpp reads its keys as. It refuses a file that has one of them in any other, however near.

use crate::model::{Metadata, Value, ValueType};

/// What follows the architecture's name, unless it has a section of its own.
#[rustfmt::skip]
const SCALARS: &[(ValueType, &[&str])] = &[
    (ValueType::U32, &[
        "general.file_type", "general.quantization_version",
        "block_count", "context_length", "embedding_length", "embedding_length_per_layer_input", "vocab_size",
        "embedding_length_out", "classifier.pooling_type", "decision.block_count", "realtime_delay_tokens",
        "decoder_block_count", "decoder_start_token_id", "interleave_moe_layer_step", "moe_every_n_layers",
        "n_deepstack_layers", "rescale_every_n_layers", "token_shift_count", "wkv.head_size", "attention.relative_buckets_count",
        "pooling_type", "leading_dense_block_count", "nextn_predict_layers", "full_attention_interval",
        "expert_count", "expert_shared_count", "expert_group_count", "expert_group_used_count",
        "expert_shared_feed_forward_length", "expert_gating_func",
        "attention.key_length", "attention.key_length_mla", "attention.key_length_swa", "attention.value_length",
        "attention.value_length_mla", "attention.value_length_swa", "attention.kv_lora_rank", "attention.q_lora_rank",
        "attention.shared_kv_layers", "attention.sliding_window", "attention.temperature_length",
        "rope.dimension_count", "rope.dimension_count_swa", "rope.scaling.original_context_length", "shortconv.l_cache",
        "ssm.conv_kernel", "ssm.group_count", "ssm.inner_size", "ssm.state_size", "ssm.time_step_rank",
        "tokenizer.ggml.token_type_count",
    ]),
    (ValueType::F32, &[
        "adapter.lora.alpha",
        "attention.clamp_kqv", "attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon",
        "attention.max_alibi_bias", "attention.output_scale", "attention.scale", "attention.temperature_scale",
        "attn_logit_softcapping", "final_logit_softcapping", "embedding_scale", "logit_scale", "residual_scale",
        "expert_weights_scale", "rope.freq_base", "rope.freq_base_swa", "rope.scale_linear", "rope.scaling.attn_factor",
        "rope.scaling.factor", "rope.scaling.yarn_attn_factor", "rope.scaling.yarn_beta_fast",
        "rope.scaling.yarn_beta_slow", "rope.scaling.yarn_ext_factor", "rope.scaling.yarn_log_multiplier",
        "rope.scaling.alpha", "router_logit_softcapping", "attention.group_norm_epsilon", "attention.value_scale",
    ]),
    (ValueType::U16, &["split.count", "split.no"]),
    (ValueType::I32, &["split.tensors.count"]),
    (ValueType::Bool, &[
        "attention.causal", "expert_weights_norm", "rope.scaling.finetuned", "use_parallel_residual",
        "tokenizer.ggml.add_bos_token", "tokenizer.ggml.add_eos_token", "tokenizer.ggml.add_sep_token",
        "tokenizer.ggml.add_space_prefix", "tokenizer.ggml.remove_extra_whitespaces", "tokenizer.ggml.clean_spaces",
        "tokenizer.ggml.normalizer.nfc", "tokenizer.ggml.normalizer.lowercase", "tokenizer.ggml.normalizer.strip_accents",
        "tokenizer.ggml.dna_auto_tags", "classifier_free_guidance", "ssm.dt_b_c_rms", "swin_norm",
    ]),
    (ValueType::String, &[
        "general.architecture", "general.name", "general.type", "rope.scaling.type",
        "tokenizer.chat_template", "tokenizer.ggml.model", "tokenizer.ggml.pre",
        "tokenizer.ggml.metaspace.prepend_scheme", "rope.section_order", "classifier.activation", "hidden_activation",
    ]),
];

/// A u32, or an array with an integer for each layer.
#[rustfmt::skip]
const BY_LAYER: [&str; 7] = [
    "feed_forward_length", "attention.head_count", "attention.head_count_kv", "expert_used_count",
    "expert_feed_forward_length", "attention.sliding_window_pattern", "attention.recurrent_layers",
];

const ARRAYS: [(ValueType, &str); 7] = [
    (ValueType::I32, "rope.dimension_sections"),
    (ValueType::I32, "tokenizer.ggml.suppress_tokens"),
    (ValueType::String, "classifier.output_labels"),
    (ValueType::String, "tokenizer.ggml.tokens"),
    (ValueType::String, "tokenizer.ggml.merges"),
    (ValueType::F32, "tokenizer.ggml.scores"),
    (ValueType::I32, "tokenizer.ggml.token_type"),
];

const SECTIONS: [&str; 4] = ["general.", "tokenizer.", "adapter.", "split."];

#[derive(Clone, Copy, PartialEq)]
pub enum Expected {
    One(ValueType),
    Many(ValueType),
    ByLayer,
}

impl Expected {
    /// None for a key whose type qtool does not know.
    pub fn of(key: &str, architecture: &str) -> Option<Self> {
        let is_shared = |name: &str| SECTIONS.iter().any(|section| name.starts_with(section));
        let own =
            key.strip_prefix(architecture).and_then(|rest| rest.strip_prefix('.')).filter(|name| !is_shared(name));
        let name = own.or(is_shared(key).then_some(key))?;
        (SCALARS.iter().find(|(_, names)| names.contains(&name)).map(|&(kind, _)| Self::One(kind)))
            .or(is_token_id(name).then_some(Self::One(ValueType::U32)))
            .or(BY_LAYER.contains(&name).then_some(Self::ByLayer))
            .or(ARRAYS.iter().find(|(_, array)| *array == name).map(|&(kind, _)| Self::Many(kind)))
    }

    /// Of the value, or of its elements.
    pub fn scalar(self) -> ValueType {
        if let Self::One(kind) | Self::Many(kind) = self { kind } else { ValueType::U32 }
    }

    pub fn admits(self, value: &Value) -> bool {
        match (self, value) {
            (Self::Many(kind), Value::Array(array)) => array.element_type() == kind,
            (Self::ByLayer, Value::Array(array)) => {
                matches!(array.element_type(), ValueType::U32 | ValueType::I32 | ValueType::Bool)
            }
            (Self::Many(_), _) => false,
            (_, value) => value.value_type() == self.scalar(),
        }
    }

    pub fn describe(self) -> String {
        match self {
            Self::One(kind) => kind.name().into(),
            Self::Many(kind) => format!("an array of {}", kind.name()),
            Self::ByLayer => "u32, or an array of it".into(),
        }
    }
}

/// The whole names of the keys whose types qtool knows, in a model of this architecture.
pub fn known(architecture: &str) -> impl Iterator<Item = String> {
    const TOKEN_KINDS: [&str; 14] = [
        "bos",
        "eos",
        "eot",
        "eom",
        "unknown",
        "seperator",
        "padding",
        "mask",
        "fim_pre",
        "fim_suf",
        "fim_mid",
        "fim_pad",
        "fim_rep",
        "fim_sep",
    ];
    let names =
        SCALARS.iter().flat_map(|(_, names)| *names).chain(&BY_LAYER).chain(ARRAYS.iter().map(|(_, name)| name));
    let whole = move |name: &&str| {
        let has_section = SECTIONS.iter().any(|section| name.starts_with(section));
        if has_section { name.to_string() } else { format!("{architecture}.{name}") }
    };
    names.map(whole).chain(TOKEN_KINDS.map(|kind| format!("tokenizer.ggml.{kind}_token_id")))
}

pub fn is_token_id(key: &str) -> bool {
    key.starts_with("tokenizer.ggml.") && key.ends_with("_token_id")
}

/// Whether the key says how the file or its tensors are laid out, so that another value would spoil it.
pub fn is_layout(key: &str) -> bool {
    let is_ours = key.starts_with("qtool.") && !key.starts_with("qtool.calibration.");
    is_ours || key == crate::model::gguf::ALIGNMENT_KEY || key.starts_with("split.") || key.starts_with("polarquant.")
}

/// Each key that has another type than llama.cpp reads it as.
pub fn mistyped(metadata: &Metadata) -> impl Iterator<Item = (&str, &Value, Expected)> {
    let architecture = metadata.architecture();
    metadata.iter().filter_map(move |(key, value)| {
        let key = str::from_utf8(key).ok()?;
        Some((key, value, Expected::of(key, architecture).filter(|expected| !expected.admits(value))?))
    })
}
