//! From `config.json` to GGUF's keys. A setting that GGUF cannot express is refused, never dropped.

use anyhow::{Context, bail, ensure};
use serde_json::{Value as Json, json};

use crate::model::architecture::{ARCHITECTURES, Activation, Architecture, Norm, Positions};
use crate::model::{Metadata, Value};

pub struct Config {
    pub architecture: &'static Architecture,
    json: Json,
}

pub fn refuse_quantized(json: &Json) -> anyhow::Result<()> {
    let settings = &json["quantization_config"];
    let method = settings["quant_method"].as_str().unwrap_or("another tool").to_uppercase();
    ensure!(
        settings.is_null(),
        "this checkpoint is already quantized, by {}; download the unquantized model that it was made from",
        method.escape_debug()
    );
    Ok(())
}

impl Config {
    pub fn new(json: Json) -> anyhow::Result<Self> {
        let model_type = json["model_type"].as_str().context("it has no model_type")?;
        let is_it = |known: &&Architecture| known.model_types.iter().any(|name| name.eq_ignore_ascii_case(model_type));
        let Some(architecture) = ARCHITECTURES.iter().find(is_it) else {
            let known: Vec<_> = ARCHITECTURES.iter().flat_map(|known| known.model_types).copied().collect();
            bail!("the architecture {model_type:?} is not one that qtool imports ({})", known.join(", "));
        };
        let activations = match architecture.activation {
            Activation::GatedSilu => json!(["silu", "swish"]),
            Activation::Gelu => json!(["gelu_new", "gelu_pytorch_tanh", "gelu_fast"]),
        };
        for (setting, allowed) in [
            ("hidden_act", activations.clone()),
            ("activation_function", activations),
            ("scale_attn_weights", json!([true])),
            ("scale_attn_by_inverse_layer_idx", json!([false])),
            ("rope_interleaved", json!([false])),
            ("partial_rotary_factor", json!([1, 1.0])),
        ] {
            let value = &json[setting];
            let is_allowed = value.is_null() || allowed.as_array().is_some_and(|allowed| allowed.contains(value));
            ensure!(is_allowed, "{setting} is {value}, and llama.cpp's {} has only {}", architecture.name, allowed[0]);
        }
        Ok(Self { architecture, json })
    }

    pub fn is_tied(&self) -> bool {
        self.json["tie_word_embeddings"].as_bool().unwrap_or(self.architecture.tied)
    }

    /// The first, where there are several.
    pub fn token_id(&self, kind: &str) -> Option<u64> {
        let ids = &self.json[format!("{kind}_token_id")];
        ids.as_u64().or(ids[0].as_u64())
    }

    pub fn notes(&self) -> Vec<String> {
        let window = self.json["sliding_window"].as_u64().filter(|_| self.json["use_sliding_window"] != false);
        let window = window.filter(|&window| Some(window) < self.json["max_position_embeddings"].as_u64());
        let note =
            |window| format!("llama.cpp ignores this model's sliding window, so it is exact up to {window} tokens");
        window.map(note).into_iter().collect()
    }

    pub fn write_keys(&self, metadata: &mut Metadata) -> anyhow::Result<()> {
        let required = |names: &[&str]| size(&self.json, names)?.with_context(|| format!("it has no {}", names[0]));
        let (width, heads) = (required(&["hidden_size", "n_embd"])?, required(&["num_attention_heads", "n_head"])?);
        let has_head_width = width.is_multiple_of(heads) || !self.json["head_dim"].is_null();
        ensure!(has_head_width, "its width, {width}, is not a multiple of its {heads} heads");
        let feed_forward = size(&self.json, &["intermediate_size", "n_inner"])?.unwrap_or(4 * width);
        let mut keys = vec![
            ("block_count", Value::U32(required(&["num_hidden_layers", "n_layer"])?)),
            ("context_length", Value::U32(required(&["max_position_embeddings", "n_positions", "n_ctx"])?)),
            ("embedding_length", Value::U32(width)),
            ("feed_forward_length", Value::U32(feed_forward)),
            ("attention.head_count", Value::U32(heads)),
        ];
        if self.architecture.positions != Positions::Learned {
            let head_width = Value::U32(size(&self.json, &["head_dim"])?.unwrap_or(width / heads));
            let key_heads = size(&self.json, &["num_key_value_heads"])?.unwrap_or(heads);
            keys.push(("attention.head_count_kv", Value::U32(key_heads)));
            let by_head = ["attention.key_length", "attention.value_length", "rope.dimension_count"];
            keys.extend(by_head.map(|key| (key, head_width.clone())));
            keys.extend(self.rope_keys()?);
        }
        for (setting, value) in keys {
            metadata.set(&self.architecture.key(setting), value);
        }
        let name = if self.architecture.norm == Norm::Layer { "layer_norm_epsilon" } else { "rms_norm_eps" };
        let epsilon = number(&self.json, name)?.with_context(|| format!("it has no {name}"))?;
        metadata.set(&self.architecture.epsilon_key(), Value::F32(epsilon as f32));
        Ok(())
    }

    /// transformers 5 moved `rope_scaling` and `rope_theta` into `rope_parameters`.
    fn rope(&self) -> (&str, &Json) {
        let rope = &self.json[if self.json["rope_scaling"].is_object() { "rope_scaling" } else { "rope_parameters" }];
        (rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default"), rope)
    }

    fn rope_number(&self, name: &str) -> anyhow::Result<f64> {
        number(self.rope().1, name)?.with_context(|| format!("its rope scaling has no {name}"))
    }

    fn rope_base(&self) -> anyhow::Result<f64> {
        Ok(number(&self.json["rope_parameters"], "rope_theta")?.or(number(&self.json, "rope_theta")?).unwrap_or(1e4))
    }

    fn rope_keys(&self) -> anyhow::Result<Vec<(&'static str, Value)>> {
        let (kind, rope) = self.rope();
        let mut keys = vec![("rope.freq_base", Value::F32(self.rope_base()? as f32))];
        let is_plain_yarn = || {
            let tuned = ["attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim"];
            tuned.iter().all(|name| rope[name].is_null())
        };
        match kind {
            "default" => {}
            "llama3" if self.architecture.positions == Positions::RotaryPairs => {}
            "linear" | "yarn" if is_plain_yarn() => {
                keys.push(("rope.scaling.type", kind.into()));
                keys.push(("rope.scaling.factor", Value::F32(self.rope_number("factor")? as f32)));
                let original = size(rope, &["original_max_position_embeddings"])?;
                keys.extend(original.map(|tokens| ("rope.scaling.original_context_length", Value::U32(tokens))));
            }
            _ => bail!("its rope scaling, {rope}, is not one that qtool imports (linear, plain yarn, and llama3)"),
        }
        Ok(keys)
    }

    /// Llama 3 slows the rotations that take longer than its first context, and blends those near that.
    pub fn rope_factors(&self, head_width: usize) -> anyhow::Result<Option<Vec<f32>>> {
        if self.rope().0 != "llama3" {
            return Ok(None);
        }
        let (base, factor) = (self.rope_base()?, self.rope_number("factor")?);
        let (low, high) = (self.rope_number("low_freq_factor")?, self.rope_number("high_freq_factor")?);
        let context = self.rope_number("original_max_position_embeddings")?;
        let factor_of = |pair: usize| {
            let turns = context / (std::f64::consts::TAU * base.powf(2.0 * pair as f64 / head_width as f64));
            let kept = ((turns - low) / (high - low).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0);
            (1.0 / ((1.0 - kept) / factor + kept)) as f32
        };
        Ok(Some((0..head_width / 2).map(factor_of).collect()))
    }
}

/// The first of `names` that is set.
fn size(json: &Json, names: &[&str]) -> anyhow::Result<Option<u32>> {
    let Some(name) = names.iter().find(|name| !json[name].is_null()) else { return Ok(None) };
    let size = json[name].as_u64().filter(|size| (1..1 << 26).contains(size));
    Ok(Some(size.with_context(|| format!("{name} is {}, which is not a size", json[name]))? as u32))
}

fn number(json: &Json, name: &str) -> anyhow::Result<Option<f64>> {
    let number = json[name].as_f64().filter(|&number| (number as f32).is_normal() && number > 0.0);
    ensure!(number.is_some() || json[name].is_null(), "{name} is {}, which is not a positive number", json[name]);
    Ok(number)
}
