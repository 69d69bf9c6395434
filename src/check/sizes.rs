//! Sizes that llama.cpp reads from keys of their own, though a family's tensors decide them. It aborts where the two differ.

use crate::arch::loader::has_latent_attention;
use crate::model::Metadata;

/// The kinds of gating for experts are numbered up to this.
pub const LAST_GATING: u64 = 4;

/// The first that is found, in a family that qtool knows.
pub fn fault(metadata: &Metadata) -> Option<String> {
    let architecture = metadata.architecture();
    let size = |name| metadata.count(name);
    let head =
        size("embedding_length").zip(size("attention.head_count")).and_then(|(width, heads)| width.checked_div(heads));
    let [key, value] = ["attention.key_length", "attention.value_length"].map(|name| size(name).or(head));
    let rotated = size("rope.dimension_count").or(key);
    let mut rules = Vec::new();
    match architecture {
        _ if has_latent_attention(architecture) && size("attention.key_length_mla").is_some() => {
            let rank = size("attention.kv_lora_rank");
            let heads = size("attention.head_count_kv").or(size("attention.head_count"));
            rules.push(("attention.head_count_kv", heads, Some(1)));
            rules.push((
                "attention.key_length",
                key,
                rank.zip(rotated).map(|(rank, rotated)| rank.saturating_add(rotated)),
            ));
            rules.push(("attention.value_length", value, rank));
        }
        _ if has_latent_attention(architecture) => {}
        _ => rules.push(("attention.value_length", value, key)),
    }
    if architecture == "gemma4" {
        let (key, rotated) = (size("attention.key_length_swa"), size("rope.dimension_count_swa").or(rotated));
        rules.push(("attention.value_length_swa", size("attention.value_length_swa"), key));
        rules.push(("rope.dimension_count_swa", rotated, rotated.min(key).map(|rotated| rotated / 2 * 2)));
        let shared = size("attention.shared_kv_layers").filter(|&shared| shared > 0);
        rules.push((
            "attention.shared_kv_layers",
            shared,
            shared.min(size("block_count").map(|all| all.saturating_sub(2))),
        ));
    } else {
        let for_windows = [
            ("attention.key_length_swa", key),
            ("attention.value_length_swa", value),
            ("rope.dimension_count_swa", rotated),
        ];
        rules.extend(for_windows.map(|(name, wanted)| (name, size(name), wanted)));
    }
    // Mamba-2 has these keys too, and a network checks those.
    let has_delta_net = architecture.starts_with("qwen");
    if let (true, Some(value_heads), Some(key_heads)) =
        (has_delta_net, size("ssm.time_step_rank"), size("ssm.group_count"))
    {
        if !value_heads.is_multiple_of(key_heads) {
            return Some(format!("its {value_heads} value heads are no multiple of its ssm.group_count, {key_heads}"));
        }
        rules.push((
            "ssm.inner_size",
            size("ssm.inner_size"),
            size("ssm.state_size").map(|width| width.saturating_mul(value_heads)),
        ));
    }
    if size("attention.sliding_window_pattern") == Some(1) && size("attention.sliding_window") > Some(0) {
        return Some("its sliding_window_pattern is 1, so no layer has its sliding window".into());
    }
    if size("expert_gating_func") > Some(LAST_GATING) {
        return Some("its expert_gating_func is of no known kind".into());
    }
    rules.into_iter().find_map(|(name, found, wanted)| {
        let (found, wanted) = found.zip(wanted).filter(|(found, wanted)| found != wanted)?;
        Some(format!("its {name} is {found}, where its other sizes call for {wanted}"))
    })
}
