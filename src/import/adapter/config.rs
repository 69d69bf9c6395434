//! PEFT's settings: which adapters are a plain product of two factors, and how each product is scaled.

use std::collections::BTreeMap;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value as Json;

use crate::error::{Context, Result, ensure, error};
use crate::model::json::is_set;

/// PEFT's other methods are mostly turned on by a `use_*` or a `*_config`, so one that is new to qtool is refused too.
/// These are the rest.
const OTHER_METHODS: [&str; 4] =
    ["alora_invocation_tokens", "layer_replication", "lora_bias", "trainable_token_indices"];
/// These look like such settings, and change only how an adapter starts or is run.
#[rustfmt::skip]
const HARMLESS: [&str; 7] = [
    "astra_config", "corda_config", "eva_config", "loftq_config", "lora_ga_config", "megatron_config", "runtime_config",
];
/// Any other start takes the first factors out of the base model, so the adapter fits only what is left of that.
const PLAIN_STARTS: [&str; 5] = ["eva", "gaussian", "mica", "nora", "orthogonal"];
/// In the order in which transformers' experts have them, and so in which PEFT wraps them.
const FUSED_EXPERTS: [&str; 2] = ["gate_up_proj", "down_proj"];
/// Before this release, PEFT took the inputs of most fused experts for their outputs.
const FIRST_WITH_FUSED_EXPERTS: [u32; 2] = [0, 19];

#[derive(Deserialize)]
pub struct Config {
    peft_type: String,
    peft_version: Option<String>,
    pub lora_alpha: f32,
    use_rslora: Option<bool>,
    /// Alphas of their own, by a pattern for the end of a module's name.
    alpha_pattern: Option<serde_json::Map<String, Json>>,
    /// The ends of the names of parameters that are adapted though they are no module's weight.
    target_parameters: Option<Vec<String>>,
    pub ensure_weight_tying: Option<bool>,
    #[serde(flatten)]
    others: BTreeMap<String, Json>,
}

impl Config {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.peft_type.eq_ignore_ascii_case("lora"),
            Unsupported,
            "it is {:?}, and qtool reads LoRA",
            self.peft_type
        );
        ensure!(self.lora_alpha.is_normal(), Invalid, "lora_alpha is {}", self.lora_alpha);
        let start = self.others.get("init_lora_weights").and_then(Json::as_str);
        ensure!(
            start.is_none_or(|start| PLAIN_STARTS.iter().any(|plain| start.eq_ignore_ascii_case(plain))),
            Unsupported,
            "init_lora_weights is {:?}, which changes the base model too; have PEFT save it as a plain LoRA",
            start.unwrap_or_default()
        );
        for (name, value) in &self.others {
            let is_method = name.starts_with("use_") || name.ends_with("_config") || OTHER_METHODS.contains(&&**name);
            ensure!(
                !is_method || !is_set(value) || HARMLESS.contains(&&**name),
                Unsupported,
                "{name} is set, which qtool does not implement; merge it with PEFT"
            );
        }
        Ok(())
    }

    /// If the factors under `module` are for fused experts, the name of that parameter. PEFT wraps the experts once for each
    /// that it adapts, so the first lies deepest among the `base_layer`s.
    pub fn fused_parameter(&self, module: &str) -> Result<Option<String>> {
        let experts = module.trim_end_matches(".base_layer");
        if !experts.ends_with(".experts") {
            return Ok(None);
        }
        let numbers =
            self.peft_version.iter().flat_map(|version| version.split('.')).map_while(|part| part.parse().ok());
        ensure!(
            Vec::<u32>::from_iter(numbers)[..] >= FIRST_WITH_FUSED_EXPERTS[..],
            Unsupported,
            "its target_parameters are from a PEFT before 0.19, which laid their factors out otherwise; merge it with that PEFT"
        );
        let is_target =
            |name: &String| self.target_parameters.iter().flatten().any(|end| name.ends_with(&format!(".{end}")));
        let mut wrapped =
            FUSED_EXPERTS.iter().rev().map(|parameter| format!("{experts}.{parameter}")).filter(is_target);
        let parameter = wrapped.nth(module[experts.len()..].matches(".base_layer").count());
        parameter
            .map(Some)
            .ok_or_else(|| error!(Unsupported, "target_parameters has nothing for the factors of {module}"))
    }

    /// A GGUF has one alpha, which is divided by the rank. This makes up for a module that PEFT scales otherwise.
    pub fn factor(&self, module: &str, rank: u64) -> Result<f32> {
        let stabilised = if self.use_rslora == Some(true) { (rank as f32).sqrt() } else { 1.0 };
        let module = module.trim_start_matches("base_model.model.");
        // A weight that is adapted as a parameter goes by its own name.
        let weight = format!("{module}.weight");
        let is_parameter = self.target_parameters.iter().flatten().any(|end| weight.ends_with(end));
        for (pattern, alpha) in self.alpha_pattern.iter().flatten() {
            let ending = Regex::new(&format!(r"^(.*\.)?({pattern})$")).context("alpha_pattern")?;
            if ending.is_match(if is_parameter { &weight } else { module }) {
                let alpha =
                    alpha.as_f64().ok_or_else(|| error!(Invalid, "alpha_pattern has an alpha that is no number"))?;
                return Ok(stabilised * alpha as f32 / self.lora_alpha);
            }
        }
        Ok(stabilised)
    }
}
