//! Reading a PEFT LoRA folder as the GGUF adapter that it would become.

use std::collections::BTreeMap;
use std::path::Path;

use regex_lite::Regex;
use serde::Deserialize;
use serde_json::Value as Json;

use super::imported::{Imported, folder_of};
use super::names::in_text_model;
use super::tensors::are_equal;
use crate::arch::roles::{EMBEDDING, LORA_A, LORA_B, OUTPUT};
use crate::arch::{self, Renamed, Sizes};
use crate::error::{Context, Result, ensure, error};
use crate::model::{Function, Metadata, Model, Tensor, Value, json};
use crate::text::listing;

pub const CONFIG: &str = "adapter_config.json";
/// Parts of the names in a multimodal model's other towers, which its GGUF does not have.
const OTHER_SENSES: [&str; 4] = ["vision", "visual.", "audio", "_projector."];
const WEIGHTS: &str = "adapter_model.safetensors";

/// Each makes an adapter compute something else than a scaled product of its two factors.
const OTHER_METHODS: [&str; 7] = [
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "alora_invocation_tokens",
    "arrow_config",
    "layer_replication",
    "target_parameters",
];
/// These take the first factors out of the base model, so the adapter fits only what is left of it.
const BASE_CHANGING_STARTS: [&str; 4] = ["pissa", "olora", "corda", "loftq"];

#[derive(Deserialize)]
struct Config {
    peft_type: String,
    lora_alpha: f32,
    use_rslora: Option<bool>,
    /// Alphas of their own, by a pattern for the end of a module's name.
    alpha_pattern: Option<serde_json::Map<String, Json>>,
    #[serde(flatten)]
    others: BTreeMap<String, Json>,
}

/// Beside the factors, it has under their own names the tensors that the adapter replaces whole.
pub fn open(path: &Path, base: &Model) -> Result<Imported> {
    let adapter = Model::open(if path.join(WEIGHTS).exists() { path.join(WEIGHTS) } else { path.into() })?;
    if adapter.is_adapter() {
        let (own, others) = (adapter.metadata().architecture(), base.metadata().architecture());
        ensure!(own == others, Invalid, "{} is an adapter for {own:?}, and the model is {others:?}", path.display());
        return Ok(Imported { model: adapter, warnings: Vec::new() });
    }
    let config = folder_of(path).join(CONFIG);
    ensure!(
        config.exists(),
        Invalid,
        "{} is not an adapter: a GGUF one says so, and PEFT's has {CONFIG}",
        path.display()
    );
    convert(&adapter, &json::read(&config)?, base).context(path.display())
}

fn convert(adapter: &Model, config: &Config, base: &Model) -> Result<Imported> {
    config.check().context(CONFIG)?;
    let (family, sizes) = (arch::family_of(base)?, Sizes(base.metadata()));
    let renames = |name: &str| {
        let renames = family.checkpoint.rename(&in_text_model(name.trim_start_matches("base_model.")));
        ensure!(!renames.is_empty(), Unsupported, "it changes {name}, which is not part of a {}", family.name);
        Ok(renames)
    };
    // For each matrix, its one pair of factors or those of its experts.
    let (mut pairs, mut tensors) = (BTreeMap::<_, BTreeMap<_, _>>::new(), Vec::new());
    let is_text = |tensor: &&Tensor| !OTHER_SENSES.iter().any(|part| tensor.name().contains(part));
    let (of_text, others): (Vec<_>, Vec<_>) = adapter.tensors().iter().partition(is_text);
    ensure!(!of_text.is_empty(), Invalid, "it changes nothing in the text model");
    for tensor in of_text {
        let name = tensor.name();
        let Some((module, partner)) = name.split_once(".lora_").map(|(module, part)| (module, part.replace('A', "B")))
        else {
            for Renamed { name, layout, .. } in renames(&name.replace(".base_layer", ""))? {
                let own = layout(tensor.clone(), sizes)
                    .ok_or_else(|| error!(Invalid, "its {name} does not fit the model"))?;
                if !matrix_of(base, &name).map_or(Ok(false), |theirs| are_equal(&own, theirs))? {
                    tensors.push(own.renamed(&name));
                }
            }
            continue;
        };
        let (a, b) = (format!("{module}.lora_{}", partner.replace('B', "A")), format!("{module}.lora_{partner}"));
        let pair = adapter.tensor(&a).zip(adapter.tensor(&b)).filter(|_| a != b);
        let (a, b) = pair.ok_or_else(|| error!(Unsupported, "tensor {name} is not one of a pair of factors"))?;
        for renamed in if a == tensor { renames(module)? } else { Vec::new() } {
            let factors = laid_out([a, b], &renamed, sizes, config.factor(module, b.row_length())?);
            let factors =
                factors.ok_or_else(|| error!(Unsupported, "the factors of {module} do not fit {}", renamed.name))?;
            pairs.entry(renamed.name).or_default().insert(renamed.expert, factors);
        }
    }
    for (name, parts) in pairs {
        for (side, suffix) in [LORA_A, LORA_B].into_iter().enumerate() {
            let each = Vec::from_iter(parts.values().map(|pair| pair[side].clone()));
            let joined = if parts.contains_key(&None) { each.into_iter().next() } else { Tensor::stack(each) };
            let joined =
                joined.ok_or_else(|| error!(Unsupported, "the experts of {name} have factors of different ranks"))?;
            tensors.push(joined.renamed(&format!("{name}{suffix}")));
        }
    }
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", family.name.into());
    metadata.set("general.type", "adapter".into());
    metadata.set("adapter.type", "lora".into());
    metadata.set("adapter.lora.alpha", Value::F32(config.lora_alpha));
    let left_out =
        format!("only the text model is adapted, without {}", listing(others.iter().map(|one| one.name()), 1));
    let warnings = Vec::from_iter((!others.is_empty()).then_some(left_out));
    Ok(Imported { model: adapter.derive(metadata, tensors), warnings })
}

/// A tied model's output matrix is its embedding.
pub fn matrix_of<'a>(model: &'a Model, name: &str) -> Option<&'a Tensor> {
    model.tensor(name).or(model.tensor(EMBEDDING).filter(|_| name == OUTPUT))
}

/// Where the import moves a matrix's rows, `b` has them; where it moves its columns, `a` has. PEFT's factors are the same
/// whichever way round a checkpoint stores the matrix.
fn laid_out(
    [a, b]: [&Tensor; 2],
    Renamed { name, layout, .. }: &Renamed,
    sizes: Sizes<'_>,
    factor: f32,
) -> Option<[Tensor; 2]> {
    let (a, b) = match layout(b.clone(), sizes) {
        // llama.cpp looks a token's row up in `a`.
        _ if name == EMBEDDING => (a.clone().transposed()?, b.clone()),
        Some(moved) if b.clone().transposed().is_some_and(|transposed| transposed == moved) => (a.clone(), b.clone()),
        Some(moved) => (a.clone(), moved),
        None => (layout(a.clone(), sizes)?, b.clone()),
    };
    Some([a, if factor == 1.0 { b } else { b.mapped(Function::Times(factor))? }])
}

impl Config {
    fn check(&self) -> Result<()> {
        ensure!(
            self.peft_type.eq_ignore_ascii_case("lora"),
            Unsupported,
            "it is {:?}, and qtool reads LoRA",
            self.peft_type
        );
        ensure!(self.lora_alpha.is_normal(), Invalid, "lora_alpha is {}", self.lora_alpha);
        for name in OTHER_METHODS {
            let is_off = self
                .others
                .get(name)
                .is_none_or(|value| value.is_null() || *value == false || *value == Json::Array(Vec::new()));
            ensure!(is_off, Unsupported, "{name} is set, which qtool does not implement; merge it with PEFT");
        }
        let start = self.others.get("init_lora_weights").and_then(Json::as_str).unwrap_or_default();
        ensure!(
            !BASE_CHANGING_STARTS.iter().any(|name| start.starts_with(name)),
            Unsupported,
            "init_lora_weights is {start:?}, which changes the base model too; have PEFT save it as a plain LoRA"
        );
        Ok(())
    }

    /// A GGUF has one alpha, which is divided by the rank. This makes up for a module that PEFT scales otherwise.
    fn factor(&self, module: &str, rank: u64) -> Result<f32> {
        let stabilised = if self.use_rslora == Some(true) { (rank as f32).sqrt() } else { 1.0 };
        for (pattern, alpha) in self.alpha_pattern.iter().flatten() {
            let ending = Regex::new(&format!(r"^(.*\.)?({pattern})$")).context("alpha_pattern")?;
            if ending.is_match(module.trim_start_matches("base_model.model.")) {
                let alpha =
                    alpha.as_f64().ok_or_else(|| error!(Invalid, "alpha_pattern has an alpha that is no number"))?;
                return Ok(stabilised * alpha as f32 / self.lora_alpha);
            }
        }
        Ok(stabilised)
    }
}
