//! What a tensor is for, judged by its name as llama-quantize does. Unlike a network, this works on any GGUF.

use super::network::Role;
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
    pub fn from_name(name: &str) -> Self {
        match name {
            OUTPUT => Self::Output,
            EMBEDDING | PER_LAYER_EMBEDDING => Self::Embedding,
            _ if adapted_matrix(name).is_some() => Self::Other,
            _ => ROLES_BY_PART.iter().find(|(part, _)| name.contains(part)).map_or(Self::Other, |(_, role)| *role),
        }
    }

    /// A tied embedding counts as the output matrix.
    pub fn in_model(name: &str, is_tied: bool) -> Self {
        match Self::from_name(name) {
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
            Self::RecurrentOutput => "recurrent output",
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
pub(super) fn is_fused_qkv(name: &str) -> bool {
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

/// The norm whose output a matrix multiplies, where it has the usual name.
pub(super) fn norm_before<'a>(model: &'a Model, matrix: &Tensor) -> Option<&'a Tensor> {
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
    let (before, after) = name.split_once("ffn_gate")?;
    model.tensor(&format!("{before}ffn_up{after}"))
}

/// Converters differ in which matrices of one input they join. These are the other names that a matrix's rows may have.
pub fn joined_or_apart(name: &str) -> impl Iterator<Item = String> {
    const GROUPS: [(&str, &[&str]); 4] = [
        (".ffn_gate_up_exps.", &[".ffn_gate_exps.", ".ffn_up_exps."]),
        (".attn_qkv.", &[".attn_q.", ".attn_k.", ".attn_v."]),
        (".attn_qkv_gate.", &[".attn_qkv.", ".attn_gate."]),
        (".ssm_beta_alpha.", &[".ssm_beta.", ".ssm_alpha."]),
    ];
    let pairs = GROUPS
        .into_iter()
        .flat_map(|(joined, parts)| parts.iter().flat_map(move |&part| [(joined, part), (part, joined)]));
    pairs.filter(|(own, _)| name.contains(own)).map(|(own, other)| name.replace(own, other))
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
