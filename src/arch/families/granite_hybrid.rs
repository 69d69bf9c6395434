//! Granite 4: Granite with Mamba-2 in place of attention in most layers, and a shared expert. Its dense models keep their MLP
//! under the shared expert's name, and those with no Mamba-2 are plain Granite to llama.cpp.

use serde_json::{Value as Json, json};

use super::granite::{self, EXPERTS, GRANITE, GRANITE_MOE};
use crate::arch::builder::Builder;
use crate::arch::checkpoint::{ATTENTION_WITH_ROPE_NEIGHBOURS, CheckpointNames, NORMS, Rename};
use crate::arch::config::{Conversion, StateSpaceNames};
use crate::arch::family::Family;
use crate::arch::layout::*;
use crate::arch::network::*;
use crate::error::{Result, ensure, error};
use crate::model::Value;

/// As they are published, and as transformers 5 calls them.
const KINDS: [[&str; 2]; 2] = [["attention", "mamba"], ["full_attention", "linear_attention"]];

const MAMBA: &[Rename] = &[
    ("mamba.in_proj", "ssm_in", same),
    ("mamba.conv1d", "ssm_conv1d", taps_or_bias),
    ("mamba.dt_bias", "ssm_dt.bias", same),
    ("mamba.A_log", "ssm_a", decays),
    ("mamba.D", "ssm_d", column),
    ("mamba.norm", "ssm_norm", by_group),
    ("mamba.out_proj", "ssm_out", same),
];
const SHARED_EXPERT: &[Rename] = &[
    ("shared_mlp.input_linear", "ffn_gate_shexp", first_half),
    ("shared_mlp.input_linear", "ffn_up_shexp", second_half),
    ("shared_mlp.output_linear", "ffn_down_shexp", same),
];
const MLP: &[Rename] = &[
    ("shared_mlp.input_linear", "ffn_gate", first_half),
    ("shared_mlp.input_linear", "ffn_up", second_half),
    ("shared_mlp.output_linear", "ffn_down", same),
];
const WITH_EXPERTS: CheckpointNames =
    CheckpointNames::like_llama(&[NORMS, ATTENTION_WITH_ROPE_NEIGHBOURS, MAMBA, EXPERTS, SHARED_EXPERT]);
const DENSE: CheckpointNames = CheckpointNames::like_llama(&[NORMS, ATTENTION_WITH_ROPE_NEIGHBOURS, MAMBA, MLP]);

pub static GRANITE_HYBRID: Family = Family {
    name: "granitehybrid",
    model_types: &["granitemoehybrid"],
    tied_by_default: false,
    convert_config,
    checkpoint: WITH_EXPERTS,
    network: |model| granite::with_mixers(model, mixer),
};
static DENSE_HYBRID: Family = Family { checkpoint: DENSE, ..GRANITE_HYBRID };
static WITHOUT_MAMBA: Family = Family { convert_config, checkpoint: WITH_EXPERTS, ..GRANITE_MOE };
static DENSE_WITHOUT_MAMBA: Family = Family { convert_config, checkpoint: DENSE, ..GRANITE };

pub fn variant(config: &Json) -> &'static Family {
    let attends = |kind: &Json| KINDS.iter().any(|[attention, _]| kind == attention);
    let all_attend = config["layer_types"].as_array().is_some_and(|kinds| kinds.iter().all(attends));
    match (all_attend, config["num_local_experts"] == 0) {
        (false, false) => &GRANITE_HYBRID,
        (false, true) => &DENSE_HYBRID,
        (true, false) => &WITHOUT_MAMBA,
        (true, true) => &DENSE_WITHOUT_MAMBA,
    }
}

fn convert_config(conversion: &mut Conversion) -> Result<()> {
    conversion.defaults(json!({ "shared_intermediate_size": 1024, "num_local_experts": 8, "num_experts_per_tok": 2 }));
    conversion.vocabulary.pre_tokenizer = Some("dbrx");
    granite::convert_config(conversion)?;
    if conversion.count("num_local_experts")? == 0 {
        conversion.copy_sizes(&[("feed_forward_length", "shared_intermediate_size")])?;
    } else {
        conversion.experts(&["num_local_experts"])?;
        conversion.copy_sizes(&[("expert_shared_feed_forward_length", "shared_intermediate_size")])?;
    }
    conversion.require("position_embedding_type", json!(["rope", "nope"]))?;
    conversion.set("rope.scaling.finetuned", Value::Bool(conversion.config["position_embedding_type"] == "rope"));

    let attend =
        conversion.layer_kinds("layer_types", KINDS[0]).or_else(|_| conversion.layer_kinds("layer_types", KINDS[1]))?;
    let attend = attend.ok_or_else(|| error!(Damaged, "it has no layer_types"))?;
    if attend.iter().all(|&attends| attends) {
        return Ok(());
    }
    conversion.set_where("attention.head_count_kv", conversion.size(&["num_key_value_heads"])?, attend);
    conversion.require("mamba_expand", json!([2]))?;
    conversion.require("mamba_conv_bias", json!([true]))?;
    conversion.require("mamba_proj_bias", json!([false]))?;
    let names = StateSpaceNames {
        heads: "mamba_n_heads",
        state: "mamba_d_state",
        groups: "mamba_n_groups",
        taps: "mamba_d_conv",
    };
    conversion.state_space(2 * u64::from(conversion.size(&["hidden_size"])?), names)
}

fn mixer(layer: &mut Builder<'_>) -> Result<Part> {
    if layer.get("attention.head_count_kv").is_none() || layer.count("attention.head_count_kv") > 0 {
        return granite::attention(layer);
    }
    ensure!(layer.size("ssm.inner_size")? == 2 * layer.width, Damaged, "its ssm.inner_size is not twice its width");
    Ok(layer.state_space()?.into())
}
