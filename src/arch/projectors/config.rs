//! The shared steps by which projectors turn their settings into GGUF's keys.

use serde_json::{Value as Json, json};

use crate::arch::config::{Conversion, optional_size};
use crate::error::{Result, ensure, error};
use crate::model::Value;

/// The settings beside those of the encoder.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    /// All of `config.json`.
    pub model: &'a Json,
    /// How a picture is prepared.
    pub processor: &'a Json,
}

impl Conversion {
    /// Does something with other settings in place of the encoder's.
    pub(super) fn with_config<T>(&mut self, config: &Json, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let own = std::mem::replace(&mut self.config, config.clone());
        let result = work(self);
        self.config = own;
        result
    }

    /// The sizes that every encoder has.
    pub(super) fn encoder(&mut self, sense: &str, epsilon: &str) -> Result<()> {
        let (width, heads) = self.width_and_heads()?;
        ensure!(width.is_multiple_of(heads), Damaged, "its width, {width}, is not a multiple of its {heads} heads");
        self.require("head_dim", json!([width / heads]))?;
        self.require("num_key_value_heads", json!([heads]))?;
        self.set(&format!("has_{sense}_encoder"), Value::Bool(true));
        let sizes = [
            ("embedding_length", width),
            ("feed_forward_length", optional_size(&self.config, &["intermediate_size"])?.unwrap_or(4 * width)),
            ("block_count", self.layers()? as u32),
            ("attention.head_count", heads),
        ];
        sizes.into_iter().for_each(|(setting, size)| self.set(&format!("{sense}.{setting}"), Value::U32(size)));
        let epsilon = self.number(epsilon)?.ok_or_else(|| error!(Damaged, "it has no {epsilon}"))?;
        self.set(&format!("{sense}.attention.layer_norm_epsilon"), Value::F32(epsilon));
        Ok(())
    }

    /// Those, and how a picture is cut up and normalised.
    pub(super) fn vision_encoder(&mut self, epsilon: &str, processor: &Json) -> Result<()> {
        self.require("num_channels", json!([3]))?;
        self.encoder("vision", epsilon)?;
        self.copy_sizes(&[("vision.image_size", "image_size"), ("vision.patch_size", "patch_size")])?;
        self.with_config(processor, |processor| {
            processor.require("do_rescale", json!([true]))?;
            let is_of_bytes = processor.number("rescale_factor")?.is_none_or(|it| (255.0 * it - 1.0).abs() < 1e-4);
            ensure!(is_of_bytes, Unsupported, "rescale_factor is not 1/255, as in llama.cpp");
            for (name, neutral) in [("image_mean", 0.0), ("image_std", 1.0)] {
                let is_normalised = processor.flag("do_normalize")? != Some(false);
                let colours = if is_normalised { colours(&processor.config, name)? } else { [neutral; 3] };
                processor.set(&format!("vision.{name}"), Value::array(colours.map(Value::F32)));
            }
            Ok(())
        })
    }

    /// llama.cpp has one GELU for both of transformers'.
    pub(super) fn gelu(&mut self, setting: &str) -> Result<()> {
        self.require(setting, json!(["gelu_pytorch_tanh", "gelu"]))?;
        self.set("use_gelu", Value::Bool(true));
        Ok(())
    }

    /// From a setting of `config`.
    pub(super) fn set_size(&mut self, ours: &str, (config, theirs): (&Json, &str), default: u32) -> Result<()> {
        self.set(ours, Value::U32(optional_size(config, &[theirs])?.unwrap_or(default)));
        Ok(())
    }

    /// llama.cpp has no key for an encoder's rope.
    pub(super) fn require_rope_base(&mut self, base: f64) -> Result<()> {
        self.require("rope_theta", json!([base]))?;
        self.with_config(&self.config["rope_parameters"].clone(), |rope| rope.require("rope_theta", json!([base])))
    }
}

/// A number for each colour, or one for all.
fn colours(processor: &Json, name: &str) -> Result<[f32; 3]> {
    let given = &processor[name];
    let each = serde_json::from_value(given.clone()).ok().or(given.as_f64().map(|all| [all as f32; 3]));
    each.ok_or_else(|| {
        error!(Damaged, "{name} in preprocessor_config.json is {given}, and not a number for each colour")
    })
}
