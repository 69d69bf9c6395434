//! GLM-5: DeepSeek-V3, with an indexer that picks the keys to attend to. From GLM-5.2 on, some layers take an earlier one's picks.

use serde_json::json;

use super::deepseek::{self, LATENT_ATTENTION, SHARED_EXPERT};
use crate::arch::builder::Builder;
use crate::arch::checkpoint::*;
use crate::arch::config::Conversion;
use crate::arch::family::Family;
use crate::arch::layout::*;
use crate::arch::network::*;
use crate::arch::vocabulary::GLM_CONVENTIONS;
use crate::error::{Result, ensure};
use crate::model::Value;

const TYPES: &str = "attention.indexer.types";

const INDEXER: &[Rename] = &[
    ("self_attn.indexer.wq_b", "indexer.attn_q_b", same),
    ("self_attn.indexer.wk", "indexer.attn_k", same),
    ("self_attn.indexer.k_norm", "indexer.k_norm", same),
    ("self_attn.indexer.weights_proj", "indexer.proj", float32),
];

pub static GLM_DSA: Family = Family {
    name: "glm-dsa",
    model_types: &["glm_moe_dsa"],
    tied_by_default: false,
    convert_config,
    checkpoint: CheckpointNames::like_llama(&[
        NORMS,
        LATENT_ATTENTION,
        INDEXER,
        GATED_MLP,
        EXPERTS,
        SHARED_EXPERT,
        &draft(same),
    ]),
    network,
};

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    conversion.vocabulary = GLM_CONVENTIONS;
    conversion.defaults(json!({
        "n_group": 1, "topk_group": 1, "q_lora_rank": 2048, "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 32,
        "index_topk_freq": 1, "index_skip_topk_offset": 2,
    }));
    deepseek::count_dense_layers(conversion)?;
    deepseek::convert_config(conversion)?;
    conversion.size(&["q_lora_rank"])?;
    conversion.copy_sizes(&[
        ("attention.indexer.head_count", "index_n_heads"),
        ("attention.indexer.key_length", "index_head_dim"),
        ("attention.indexer.top_k", "index_topk"),
    ])?;

    let have_own = match conversion.layer_kinds("indexer_types", ["full", "shared"])? {
        Some(listed) => listed,
        None => {
            conversion.require("index_topk_pattern", json!([null]))?;
            let (period, offset) =
                (conversion.size(&["index_topk_freq"])?, conversion.count("index_skip_topk_offset")?);
            (1..=conversion.layers()? as u32)
                .map(|number| number.saturating_sub(offset).is_multiple_of(period))
                .collect()
        }
    };
    conversion.set(TYPES, Value::array(have_own.into_iter().map(Value::Bool)));
    Ok(())
}

fn network(model: &mut Builder<'_>) -> Result<Network> {
    let mut network = deepseek::network(model)?;
    for block in &mut network.blocks {
        let Part::LatentAttention(attention) = &mut block.part else { continue };
        model.layer = block.layer;
        // With no list, as in the first files of these models, the tensors tell.
        let has_own = model.get(TYPES).map(|kind| kind == Value::Bool(true));
        if model.has("indexer.attn_k") || has_own == Some(true) || block.layer == 0 {
            ensure!(attention.query_latent.is_some(), Damaged, "it has no attention.q_lora_rank");
            attention.indexer = Some(indexer(model)?.into());
        }
    }
    Ok(network)
}

fn indexer(layer: &mut Builder<'_>) -> Result<Indexer> {
    let (heads, width) = (layer.size("attention.indexer.head_count")?, layer.size("attention.indexer.key_length")?);
    for suffix in ["weight", "bias"] {
        layer.tensor(&layer.in_layer(&format!("indexer.k_norm.{suffix}")), &[width])?;
    }
    Ok(Indexer {
        top_k: layer.size("attention.indexer.top_k")?,
        query: layer.linear("indexer.attn_q_b", &[layer.size("attention.q_lora_rank")?, heads * width])?,
        key: layer.linear("indexer.attn_k", &[layer.width, width])?,
        head_weights: layer.linear("indexer.proj", &[layer.width, heads])?,
    })
}
