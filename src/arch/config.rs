//! The shared steps by which families turn `config.json` into GGUF's keys. A setting that GGUF cannot express is
//! refused, never dropped.

use serde_json::{Value as Json, json};

use super::builder::MAX_SIZE;
use super::network::NormKind;
use super::roles::ROPE_FACTORS;
use crate::error::{Result, bail, ensure, error};
use crate::model::{Metadata, Tensor, Value};

/// A config, and what has been made of it so far.
pub struct Conversion<'a> {
    pub config: &'a Json,
    /// It starts with `general.architecture`.
    pub metadata: Metadata,
    /// Tensors that are computed from the config.
    pub constants: Vec<Tensor>,
    /// The rope base of a config that gives none.
    pub(super) default_rope_base: f64,
    /// Whether llama.cpp reads rope factors for this family, which Llama 3's scaling needs.
    pub(super) takes_rope_factors: bool,
}

impl<'a> Conversion<'a> {
    pub fn new(config: &'a Json, metadata: Metadata) -> Self {
        Self { config, metadata, constants: Vec::new(), default_rope_base: 1e4, takes_rope_factors: false }
    }

    /// Sets a key under the architecture's name.
    pub(super) fn set(&mut self, setting: &str, value: Value) {
        self.metadata.set(&format!("{}.{setting}", self.metadata.architecture()), value);
    }

    /// Refuses a setting unless it is absent or in the list `allowed`.
    pub(super) fn require(&self, setting: &str, allowed: Json) -> Result<()> {
        let (value, family) = (&self.config[setting], self.metadata.architecture());
        let is_allowed = value.is_null() || allowed.as_array().is_some_and(|allowed| allowed.contains(value));
        ensure!(is_allowed, Unsupported, "{setting} is {value}, and llama.cpp's {family} has only {}", allowed[0]);
        Ok(())
    }

    /// The first of `names` that is set.
    pub(super) fn size(&self, names: &[&str]) -> Result<u32> {
        optional_size(self.config, names)?.ok_or_else(|| error!(Damaged, "it has no {}", names[0]))
    }

    pub(super) fn number_or(&self, name: &str, default: f64) -> Result<f32> {
        Ok(number(self.config, name)?.unwrap_or(default) as f32)
    }

    /// The sizes that every transformer has.
    pub(super) fn sizes(&mut self) -> Result<()> {
        let (width, heads) = self.width_and_heads()?;
        let has_head_width = width.is_multiple_of(heads) || !self.config["head_dim"].is_null();
        ensure!(has_head_width, Damaged, "its width, {width}, is not a multiple of its {heads} heads");
        let sizes = [
            ("block_count", self.size(&["num_hidden_layers", "n_layer"])?),
            ("context_length", self.size(&["max_position_embeddings", "n_positions", "n_ctx"])?),
            ("embedding_length", width),
            (
                "feed_forward_length",
                optional_size(self.config, &["intermediate_size", "n_inner"])?.unwrap_or(4 * width),
            ),
            ("attention.head_count", heads),
        ];
        sizes.into_iter().for_each(|(setting, size)| self.set(setting, Value::U32(size)));
        Ok(())
    }

    fn width_and_heads(&self) -> Result<(u32, u32)> {
        Ok((self.size(&["hidden_size", "n_embd"])?, self.size(&["num_attention_heads", "n_head"])?))
    }

    pub fn head_width(&self) -> Result<u32> {
        let (width, heads) = self.width_and_heads()?;
        Ok(optional_size(self.config, &["head_dim"])?.unwrap_or(width / heads))
    }

    pub(super) fn epsilon(&mut self, kind: NormKind, name: &str) -> Result<()> {
        let epsilon = number(self.config, name)?.ok_or_else(|| error!(Damaged, "it has no {name}"))?;
        self.set(kind.epsilon_setting(), Value::F32(epsilon as f32));
        Ok(())
    }

    /// Grouped heads, rope, RMS norms and SwiGLU.
    pub(super) fn like_llama(&mut self) -> Result<()> {
        self.require("hidden_act", json!(["silu", "swish"]))?;
        self.sizes()?;
        let key_heads = self.size(&["num_key_value_heads", "num_attention_heads", "n_head"])?;
        self.set("attention.head_count_kv", Value::U32(key_heads));
        for setting in ["attention.key_length", "attention.value_length", "rope.dimension_count"] {
            self.set(setting, Value::U32(self.head_width()?));
        }
        self.rope()?;
        self.epsilon(NormKind::Rms, "rms_norm_eps")
    }

    /// `count` has the names that the number of experts may go by.
    pub(super) fn experts(&mut self, count: &[&str]) -> Result<()> {
        self.set("expert_count", Value::U32(self.size(count)?));
        self.set("expert_used_count", Value::U32(self.size(&["num_experts_per_tok"])?));
        Ok(())
    }

    fn rope(&mut self) -> Result<()> {
        self.require("rope_interleaved", json!([false]))?;
        self.require("partial_rotary_factor", json!([1, 1.0]))?;
        // transformers 5 moved `rope_scaling` and `rope_theta` into `rope_parameters`.
        let (config, parameters) = (self.config, &self.config["rope_parameters"]);
        let base = number(parameters, "rope_theta")?.or(number(config, "rope_theta")?);
        let base = base.unwrap_or(self.default_rope_base);
        self.set("rope.freq_base", Value::F32(base as f32));

        let scaling = if config["rope_scaling"].is_object() { &config["rope_scaling"] } else { parameters };
        let yarn_tuning = ["attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim"];
        match scaling["rope_type"].as_str().or(scaling["type"].as_str()).unwrap_or("default") {
            "default" => {}
            "llama3" if self.takes_rope_factors => {
                let factors = llama3_rope_factors(scaling, base, self.head_width()?)?;
                self.constants.push(Tensor::constant(ROPE_FACTORS, &factors));
            }
            kind @ ("linear" | "yarn") if yarn_tuning.iter().all(|name| scaling[name].is_null()) => {
                self.set("rope.scaling.type", kind.into());
                self.set("rope.scaling.factor", Value::F32(rope_number(scaling, "factor")? as f32));
                if let Some(tokens) = optional_size(scaling, &["original_max_position_embeddings"])? {
                    self.set("rope.scaling.original_context_length", Value::U32(tokens));
                }
            }
            _ => bail!(
                Unsupported,
                "its rope scaling, {scaling}, is not one that qtool imports (linear, plain yarn, and llama3)"
            ),
        }
        Ok(())
    }
}

/// Llama 3 slows the rotations that take longer than its original context, and blends those near that.
fn llama3_rope_factors(scaling: &Json, base: f64, head_width: u32) -> Result<Vec<f32>> {
    // A tensor's shape would bound it later; this is made before any is checked.
    ensure!(head_width <= 1 << 16, Unsupported, "its heads are {head_width} wide");
    let (factor, context) =
        (rope_number(scaling, "factor")?, rope_number(scaling, "original_max_position_embeddings")?);
    let (low, high) = (rope_number(scaling, "low_freq_factor")?, rope_number(scaling, "high_freq_factor")?);
    let factor_of = |pair: u32| {
        let turns = context / (std::f64::consts::TAU * base.powf(2.0 * f64::from(pair) / f64::from(head_width)));
        let kept = ((turns - low) / (high - low).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0);
        (1.0 / ((1.0 - kept) / factor + kept)) as f32
    };
    Ok((0..head_width / 2).map(factor_of).collect())
}

fn rope_number(scaling: &Json, name: &str) -> Result<f64> {
    number(scaling, name)?.ok_or_else(|| error!(Damaged, "its rope scaling has no {name}"))
}

fn optional_size(json: &Json, names: &[&str]) -> Result<Option<u32>> {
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
