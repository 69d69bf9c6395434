//! The families that qtool imports and runs, a file each, and finding the one that a model belongs to.

mod bert;
mod deepseek;
mod gemma3;
mod gemma4;
mod glm;
mod glm_dsa;
mod gpt2;
mod gpt_oss;
mod granite;
mod granite_hybrid;
mod lfm2;
mod lfm3;
mod llama;
mod minimax;
mod mistral3;
mod mistral4;
mod modern_bert;
mod nemotron_h;
mod qwen;
mod qwen3vl;
mod qwen_next;
mod smollm3;

use serde_json::Value as Json;

use super::builder::Builder;
use super::family::Family;
use super::network::Network;
use crate::base::text::printable;
use crate::error::{Result, bail, error};
use crate::model::Model;

#[rustfmt::skip]
pub(super) static FAMILIES: &[&Family] = &[
    &bert::BERT,
    &deepseek::DEEPSEEK2,
    &gemma3::GEMMA3,
    &gemma3::GEMMA_EMBEDDING,
    &gemma4::GEMMA4,
    &glm::GLM4_MOE,
    &glm_dsa::GLM_DSA,
    &gpt2::GPT2,
    &gpt_oss::GPT_OSS,
    &granite::GRANITE,
    &granite::GRANITE_MOE,
    &granite_hybrid::GRANITE_HYBRID,
    &lfm2::LFM2,
    &lfm2::LFM2_MOE,
    &lfm3::LFM3,
    &llama::LLAMA,
    &minimax::MINIMAX_M2,
    &mistral3::MISTRAL3,
    &mistral4::MISTRAL4,
    &modern_bert::MODERN_BERT,
    &nemotron_h::NEMOTRON_H,
    &nemotron_h::NEMOTRON_H_MOE,
    &qwen::QWEN2,
    &qwen::QWEN3,
    &qwen::QWEN3_MOE,
    &qwen3vl::QWEN3_VL,
    &qwen3vl::QWEN3_VL_MOE,
    &qwen_next::QWEN3_NEXT,
    &qwen_next::QWEN35,
    &qwen_next::QWEN35_MOE,
    &smollm3::SMOLLM3,
];

/// The `model_type` of a multimodal model, those that its text model may have, and that model's family.
static MULTIMODAL: &[(&str, &[&str], &Family)] = &[
    ("gemma3", &["gemma3_text"], &gemma3::GEMMA3),
    ("gemma4", &["gemma4_text"], &gemma4::GEMMA4),
    ("gemma4_unified", &["gemma4_unified_text"], &gemma4::GEMMA4),
    ("idefics3", &["llama"], &llama::LLAMA),
    ("kimi_k25", &["kimi_k2", "deepseek_v3"], &deepseek::DEEPSEEK2),
    ("lfm2_vl", &["lfm2"], &lfm2::LFM2),
    ("llava", &["llama", "mistral"], &llama::LLAMA),
    ("mistral3", &["mistral", "ministral3"], &mistral3::MISTRAL3),
    ("mistral3", &["mistral4"], &mistral4::MISTRAL4),
    ("qwen3_5", &["qwen3_5_text"], &qwen_next::QWEN35),
    ("qwen3_5_moe", &["qwen3_5_moe_text"], &qwen_next::QWEN35_MOE),
    ("qwen3_vl", &["qwen3_vl_text"], &qwen3vl::QWEN3_VL),
    ("qwen3_vl_moe", &["qwen3_vl_moe_text"], &qwen3vl::QWEN3_VL_MOE),
    ("smolvlm", &["llama"], &llama::LLAMA),
];

impl Network {
    /// Refuses a model whose tensors are not just those of its family.
    pub fn of(model: &Model) -> Result<Self> {
        Builder::build(model, family_of(model)?.network)
    }
}

pub fn family_of(model: &Model) -> Result<&'static Family> {
    let name = model.metadata().architecture();
    match FAMILIES.iter().find(|family| family.name == name) {
        Some(family) => Ok(family),
        None if name.is_empty() => bail!(Unsupported, "it names no architecture"),
        None => {
            let known: Vec<_> = FAMILIES.iter().map(|family| family.name).collect();
            let name = printable(name.as_bytes());
            bail!(Unsupported, "its architecture is {name}, and qtool knows {}", known.join(", "))
        }
    }
}

/// `text_type` is that of a multimodal model's text model, if its config names one.
pub fn family_of_model_type(model_type: &str, text_type: Option<&str>) -> Result<&'static Family> {
    let is_it = |name: &&str| name.eq_ignore_ascii_case(model_type);
    let multimodal = MULTIMODAL.iter().filter(|(_, texts, _)| text_type.is_none_or(|text| texts.contains(&text)));
    let multimodal = multimodal.filter(|(name, ..)| is_it(name)).map(|(.., family)| *family);
    let plain = FAMILIES.iter().copied().filter(|family| family.model_types.iter().any(is_it));
    plain.chain(multimodal).next().ok_or_else(|| {
        let inside = text_type.map(|text| format!(", with a text model {text:?},")).unwrap_or_default();
        error!(
            Unsupported,
            "the architecture {model_type:?}{inside} is not one that qtool imports ({}). Convert it with llama.cpp's \
             convert_hf_to_gguf.py, and give qtool that GGUF",
            model_types().collect::<Vec<_>>().join(", ")
        )
    })
}

/// For the values of `model_type` that stand for several architectures, the one that a config calls for.
pub fn variant_of(family: &'static Family, config: &Json) -> &'static Family {
    match family.name {
        "gemma3" if config["use_bidirectional_attention"] == true => &gemma3::GEMMA_EMBEDDING,
        "granitehybrid" => granite_hybrid::variant(config),
        "nemotron_h" => nemotron_h::variant(config),
        _ => family,
    }
}

pub fn model_types() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().flat_map(|family| family.model_types).copied()
}

/// What a checkpoint's tensor would be called in a GGUF, in the first family that has it.
pub fn gguf_name(name: &str) -> Option<String> {
    FAMILIES.iter().flat_map(|family| family.checkpoint.rename(name)).map(|renamed| renamed.name).next()
}
