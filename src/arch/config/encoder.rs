//! What the configs of encoders have in common.

use super::Conversion;
use crate::arch::network::pooling_type;
use crate::error::{Result, ensure};
use crate::model::Value;

/// The ends of the names of the classes whose heads are only for training, or that have none.
const HEADLESS: [&str; 3] = ["Model", "ForMaskedLM", "ForPreTraining"];
const CLASSIFIER: &str = "ForSequenceClassification";

impl Conversion {
    /// Returns whether it has a head that scores a whole text.
    pub(in crate::arch) fn text_encoder(&mut self) -> Result<bool> {
        self.require("is_decoder", serde_json::json!([false]))?;
        self.sizes()?;
        self.set("attention.causal", Value::Bool(false));
        let class = self.config["architectures"][0].as_str().unwrap_or(HEADLESS[0]);
        if !class.ends_with(CLASSIFIER) {
            let is_headless = HEADLESS.iter().any(|end| class.ends_with(end));
            ensure!(is_headless, Unsupported, "architectures has {class:?}, and llama.cpp has no such head");
            return Ok(false);
        }

        // transformers leaves out the two labels that it has by default.
        let names = &self.config["id2label"];
        let count = names
            .as_object()
            .map_or(self.config["num_labels"].as_u64().unwrap_or(2).min(1 << 16) as usize, |all| all.len());
        let label = |id: usize| {
            names[id.to_string()].as_str().map_or_else(|| format!("LABEL_{id}").as_str().into(), Value::from)
        };
        let labels = Value::array((0..count).map(label));
        self.set("classifier.output_labels", labels);
        self.set("pooling_type", Value::U32(pooling_type::RANK));
        Ok(true)
    }
}
