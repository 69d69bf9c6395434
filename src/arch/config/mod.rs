//! The shared steps by which families turn `config.json` into GGUF's keys. A setting that GGUF cannot express is
//! refused, never dropped.

mod encoder;
mod rope;
mod rope_by_kind;
mod state_space;

pub(super) use rope::RopeSettings;
use serde_json::{Value as Json, json};
pub(super) use state_space::StateSpaceNames;

use super::builder::MAX_SIZE;
use super::network::NormKind;
use super::vocabulary::Conventions;
use crate::error::{Result, bail, ensure, error};
use crate::model::{Metadata, Tensor, Value};

/// Far above any published model. Lists with an entry for each layer are made before any tensor bounds them.
const MAX_LAYERS: u32 = 4096;

/// A config, and what has been made of it so far.
pub struct Conversion {
    /// An object; for a multimodal model, the text model's.
    pub config: Json,
    /// It starts with `general.architecture`.
    pub metadata: Metadata,
    /// Tensors that are computed from the config.
    pub constants: Vec<Tensor>,
    pub vocabulary: Conventions,
    /// Where llama.cpp departs from what the keys say.
    pub warnings: Vec<String>,
    /// The starts of the names of tensors that are no part of the model, such as a head that was only for training.
    pub ignored: &'static [&'static str],
    /// Whether some of its checkpoints have fused experts with a row for each input.
    pub may_turn_experts: bool,
    /// What llama.cpp reads for this family besides the usual: rope factors, which Llama 3's scaling needs, and the
    /// bounds of YaRN's blend.
    pub(super) takes_rope_factors: bool,
    pub(super) takes_yarn_bounds: bool,
    /// Whether its published models have other bounds, which a user of llama.cpp has to give it as options.
    pub(super) has_own_yarn_bounds: bool,
}

impl Conversion {
    pub fn new(config: Json, metadata: Metadata) -> Self {
        let (constants, vocabulary, warnings) = Default::default();
        Self {
            config,
            metadata,
            constants,
            vocabulary,
            warnings,
            ignored: &[],
            may_turn_experts: false,
            takes_rope_factors: false,
            takes_yarn_bounds: false,
            has_own_yarn_bounds: false,
        }
    }

    /// What transformers takes for the settings that a config leaves out.
    pub(super) fn defaults(&mut self, defaults: Json) {
        for (name, value) in defaults.as_object().into_iter().flatten() {
            if self.config.get(name).is_none() {
                self.config[name] = value.clone();
            }
        }
    }

    /// Sets a key under the architecture's name.
    pub fn set(&mut self, setting: &str, value: Value) {
        self.metadata.set(&format!("{}.{setting}", self.metadata.architecture()), value);
    }

    /// For each pair of GGUF's key and the config's.
    pub(super) fn copy_sizes(&mut self, pairs: &[(&str, &str)]) -> Result<()> {
        pairs.iter().try_for_each(|(ours, theirs)| self.size(&[theirs]).map(|size| self.set(ours, Value::U32(size))))
    }

    /// Refuses a setting unless it is absent or in the list `allowed`.
    pub(super) fn require(&self, setting: &str, allowed: Json) -> Result<()> {
        let (value, family) = (&self.config[setting], self.metadata.architecture());
        let is_it = |one: &Json| one == value || one.as_f64().is_some_and(|one| Some(one) == value.as_f64());
        let is_allowed = value.is_null() || allowed.as_array().is_some_and(|allowed| allowed.iter().any(is_it));
        ensure!(is_allowed, Unsupported, "{setting} is {value}, and llama.cpp's {family} has only {}", allowed[0]);
        Ok(())
    }

    /// The first of `names` that is set.
    pub(super) fn size(&self, names: &[&str]) -> Result<u32> {
        optional_size(&self.config, names)?.ok_or_else(|| error!(Damaged, "it has no {}", names[0]))
    }

    /// A size that may be 0, which it is if it is absent.
    pub(super) fn count(&self, name: &str) -> Result<u32> {
        if self.config[name] == 0 { Ok(0) } else { Ok(optional_size(&self.config, &[name])?.unwrap_or(0)) }
    }

    pub(super) fn number(&self, name: &str) -> Result<Option<f32>> {
        Ok(number(&self.config, name)?.map(|number| number as f32))
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        let value = &self.config[name];
        ensure!(value.is_boolean() || value.is_null(), Damaged, "{name} is {value}, which is neither true nor false");
        Ok(value.as_bool())
    }

    pub fn layers(&self) -> Result<usize> {
        let layers = self.size(&["num_hidden_layers", "n_layer"])?;
        ensure!(layers <= MAX_LAYERS, Unsupported, "num_hidden_layers is {layers}, and the limit is {MAX_LAYERS}");
        Ok(layers as usize)
    }

    /// The sizes that every transformer has.
    pub(super) fn sizes(&mut self) -> Result<()> {
        let (width, heads) = self.width_and_heads()?;
        let has_head_width = width.is_multiple_of(heads) || !self.config["head_dim"].is_null();
        ensure!(has_head_width, Damaged, "its width, {width}, is not a multiple of its {heads} heads");
        let sizes = [
            ("block_count", self.layers()? as u32),
            ("context_length", self.size(&["max_position_embeddings", "n_positions", "n_ctx"])?),
            ("embedding_length", width),
            (
                "feed_forward_length",
                optional_size(&self.config, &["intermediate_size", "n_inner"])?.unwrap_or(4 * width),
            ),
            ("attention.head_count", heads),
        ];
        sizes.into_iter().for_each(|(setting, size)| self.set(setting, Value::U32(size)));
        Ok(())
    }

    pub(super) fn width_and_heads(&self) -> Result<(u32, u32)> {
        Ok((self.size(&["hidden_size", "n_embd"])?, self.size(&["num_attention_heads", "n_head"])?))
    }

    pub(super) fn head_width(&self) -> Result<u32> {
        let (width, heads) = self.width_and_heads()?;
        Ok(optional_size(&self.config, &["head_dim"])?.unwrap_or(width / heads))
    }

    pub(super) fn epsilon(&mut self, kind: NormKind, name: &str) -> Result<()> {
        let epsilon = self.number(name)?.ok_or_else(|| error!(Damaged, "it has no {name}"))?;
        self.set(kind.epsilon_setting(), Value::F32(epsilon));
        Ok(())
    }

    /// Those sizes, and grouped heads.
    pub(super) fn sizes_and_heads(&mut self) -> Result<()> {
        self.sizes()?;
        let key_heads = self.size(&["num_key_value_heads", "num_attention_heads", "n_head"])?;
        self.set("attention.head_count_kv", Value::U32(key_heads));
        for setting in ["attention.key_length", "attention.value_length"] {
            self.set(setting, Value::U32(self.head_width()?));
        }
        Ok(())
    }

    /// Grouped heads, rope over the whole of each, RMS norms and SwiGLU.
    pub(super) fn like_llama(&mut self) -> Result<()> {
        self.rope_settings()?.require_whole_heads()?;
        self.like_llama_with_partial_rope()
    }

    pub(super) fn like_llama_with_partial_rope(&mut self) -> Result<()> {
        self.require("hidden_act", json!(["silu", "swish"]))?;
        self.require("rope_interleaved", json!([false]))?;
        self.sizes_and_heads()?;
        self.rope(&self.rope_settings()?, self.head_width()?)?;
        self.epsilon(NormKind::Rms, "rms_norm_eps")
    }

    /// `count` has the names that the number of experts may go by.
    pub(super) fn experts(&mut self, count: &[&str]) -> Result<()> {
        self.set("expert_count", Value::U32(self.size(count)?));
        self.set("expert_used_count", Value::U32(self.size(&["num_experts_per_tok", "top_k_experts"])?));
        Ok(())
    }

    /// For each layer, whether the list `name` gives it the first of two kinds. None if there is no such list.
    pub(super) fn layer_kinds(&self, name: &str, kinds: [&str; 2]) -> Result<Option<Vec<bool>>> {
        let (list, layers) = (&self.config[name], self.layers()?);
        let Some(entries) = list.as_array().filter(|entries| entries.len() == layers) else {
            ensure!(list.is_null(), Damaged, "{name} is not a list with an entry for each of its {layers} layers");
            return Ok(None);
        };
        if let Some(other) = entries.iter().find(|entry| !kinds.iter().any(|kind| entry == kind)) {
            bail!(Unsupported, "{name} has {other}, and this family has only {:?} and {:?}", kinds[0], kinds[1]);
        }
        Ok(Some(entries.iter().map(|entry| entry == kinds[0]).collect()))
    }

    /// How often a layer has full attention, where the others are of the kind `other`. Older configs give that number,
    /// as `name`, in place of a list.
    pub(super) fn full_attention_period(&self, other: &str, name: &str) -> Result<u32> {
        let Some(are_full) = self.layer_kinds("layer_types", ["full_attention", other])? else {
            return self.size(&[name]);
        };
        let period = are_full.iter().position(|&is_full| is_full).unwrap_or(are_full.len()) + 1;
        let is_regular = (1usize..).zip(&are_full).all(|(number, &is_full)| number.is_multiple_of(period) == is_full);
        ensure!(
            is_regular,
            Unsupported,
            "layer_types does not have full attention at even intervals, as llama.cpp needs"
        );
        Ok(period as u32)
    }

    /// llama.cpp has no sliding window for some families that transformers has one for. The two agree for as many tokens as
    /// the window holds, so that is the context that the file states.
    pub fn limit_context_to_window(&mut self) -> Result<()> {
        let config = &self.config;
        let slides = match (config["layer_types"].as_array(), self.metadata.architecture()) {
            (_, "llama") => config["model_type"] == "mistral",
            (_, "mistral3") => true,
            (Some(kinds), "qwen2" | "qwen3" | "smollm3") => kinds.contains(&"sliding_attention".into()),
            (None, "qwen2" | "qwen3") => {
                config["use_sliding_window"] == true
                    && config["max_window_layers"].as_u64().unwrap_or(28) < self.layers()? as u64
            }
            (_, "qwen3moe" | "smollm3") => config["use_sliding_window"] == true,
            _ => false,
        };
        let has_default = !["ministral3", "smollm3"].iter().any(|name| config["model_type"] == *name);
        let default = (has_default && config.get("sliding_window").is_none()).then_some(4096);
        let context = self.size(&["max_position_embeddings", "n_positions", "n_ctx"])?;
        if slides
            && let Some(window) = optional_size(config, &["sliding_window"])?.or(default)
            && window < context
        {
            self.set("context_length", Value::U32(window));
            self.warnings.push(format!(
                "llama.cpp has no sliding_window for this family, so the context is {window} tokens, and not {context}"
            ));
        }
        Ok(())
    }

    /// `usual_period` is what llama.cpp takes for the family where no key says.
    pub(super) fn sliding_window(&mut self, usual_period: u32) -> Result<()> {
        self.defaults(json!({ "sliding_window_pattern": usual_period }));
        let period = self.full_attention_period("sliding_attention", "sliding_window_pattern")?;
        self.copy_sizes(&[("attention.sliding_window", "sliding_window")])?;
        if period != usual_period {
            self.set("attention.sliding_window_pattern", Value::U32(period));
        }
        Ok(())
    }
}

pub(super) fn optional_size(json: &Json, names: &[&str]) -> Result<Option<u32>> {
    let Some(name) = names.iter().find(|name| !json[name].is_null()) else { return Ok(None) };
    let size = json[name].as_u64().filter(|size| (1..MAX_SIZE).contains(size));
    Ok(Some(size.ok_or_else(|| error!(Damaged, "{name} is {}, which is not a size", json[name]))? as u32))
}

fn number(json: &Json, name: &str) -> Result<Option<f64>> {
    let value = &json[name];
    let number = value.as_f64().filter(|&number| (number as f32).is_normal() && number > 0.0);
    ensure!(number.is_some() || value.is_null(), Damaged, "{name} is {value}, which is not a positive number");
    Ok(number)
}
