//! Rope that differs between the layers with a sliding window and those without.

use super::{Conversion, RopeSettings};
use crate::arch::roles::ROPE_FACTORS;
use crate::error::{Result, ensure};
use crate::model::{Tensor, Value};

impl Conversion {
    /// Converts the sliding layers', and returns the others'.
    pub(in crate::arch) fn rope_by_layer_kind(&mut self) -> Result<RopeSettings> {
        let (config, by_kind) = (&self.config, &self.config["rope_parameters"]);
        let is_by_kind = by_kind.is_null()
            || by_kind.as_object().is_some_and(|all| all.keys().all(|key| key.ends_with("_attention")));
        ensure!(is_by_kind, Damaged, "rope_parameters must have just the entries full_attention and sliding_attention");
        let full = [("rope_parameters", &by_kind["full_attention"]), ("rope_scaling", &config["rope_scaling"])];
        let full = RopeSettings::gather(config, "rope_theta", &full)?;
        let sliding = [("rope_parameters", &by_kind["sliding_attention"])];
        let sliding = RopeSettings::gather(config, "rope_local_base_freq", &sliding)?;
        let is_plain = sliding.kind() == "default" && full.kind() != "yarn";
        ensure!(
            is_plain,
            Unsupported,
            "its rope_type is one that llama.cpp would not keep to the layers that it is for"
        );
        sliding.require_whole_heads()?;
        self.set("rope.freq_base_swa", Value::F32(sliding.base()? as f32));
        Ok(full)
    }

    /// The first pairs turn as they would if the whole head did, and a huge factor stops the others.
    pub(in crate::arch) fn proportional_rope(&mut self, full: &RopeSettings, head_width: u32) -> Result<()> {
        ensure!(full.kind() == "proportional", Unsupported, "the rope_type of full_attention is not \"proportional\"");
        let (turning, factor) = (full.width(head_width)? / 2, full.weight("factor")?.unwrap_or(1.0));
        let factors: Vec<_> = (0..head_width / 2).map(|pair| if pair < turning { factor } else { 1e30 }).collect();
        self.constants.push(Tensor::constant(ROPE_FACTORS, &factors));
        self.set("rope.freq_base", Value::F32(full.base()? as f32));
        Ok(())
    }
}
