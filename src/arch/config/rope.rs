//! Rope's settings, from each place where transformers has kept them.

use serde_json::{Value as Json, json};

use super::{Conversion, number, optional_size};
use crate::arch::network::Rope;
use crate::arch::roles::ROPE_FACTORS;
use crate::error::{Result, bail, ensure, error};
use crate::model::{Tensor, Value};

/// Factors are made for a head before any tensor's shape has bounded it.
const MAX_HEAD_WIDTH: u32 = 1 << 16;

/// In radians, over a whole context. The two pairs that llama.cpp leaves out of Qwen3-VL would turn by 0.1.
const SLIGHT_ANGLE: f64 = 0.25;

/// As transformers 5 has them in `rope_parameters`.
pub struct RopeSettings(pub Json);

impl RopeSettings {
    /// `base` is the config's name for the base. Each of `places` is an object with its name, and overrides those before.
    pub fn gather(config: &Json, base: &str, places: &[(&str, &Json)]) -> Result<Self> {
        let mut settings = json!({
            "rope_type": "default", "rope_theta": config[base], "partial_rotary_factor": config["partial_rotary_factor"],
        });
        for (name, place) in places.iter().filter(|(_, place)| !place.is_null()) {
            let entries = place.as_object().ok_or_else(|| error!(Damaged, "{name} is {place}, and not an object"))?;
            let is_nested = entries.values().any(Json::is_object);
            ensure!(!is_nested, Unsupported, "{name} differs between layers, and in this family it cannot");
            let kind = [&place["rope_type"], &place["type"]].into_iter().find(|kind| !kind.is_null());
            ensure!(kind.is_some() || place["factor"].is_null(), Damaged, "{name} has a factor, and no rope_type");
            for (key, value) in entries.iter().filter(|(_, value)| !value.is_null()) {
                settings[key] = value.clone();
            }
            kind.inspect(|&kind| settings["rope_type"] = kind.clone());
        }
        Ok(Self(settings))
    }

    pub fn kind(&self) -> &str {
        self.0["rope_type"].as_str().unwrap_or_default()
    }

    /// A 0 counts as not set, as it does in transformers.
    pub fn weight(&self, name: &str) -> Result<Option<f32>> {
        if self.0[name].as_f64() == Some(0.0) { Ok(None) } else { Ok(number(&self.0, name)?.map(|x| x as f32)) }
    }

    pub fn number(&self, name: &str) -> Result<f64> {
        number(&self.0, name)?.ok_or_else(|| error!(Damaged, "its rope scaling has no {name}"))
    }

    pub fn base(&self) -> Result<f64> {
        Ok(number(&self.0, "rope_theta")?.unwrap_or(1e4))
    }

    /// How many values of a head rotate.
    pub fn width(&self, head_width: u32) -> Result<u32> {
        ensure!(head_width <= MAX_HEAD_WIDTH, Unsupported, "its heads are {head_width} wide");
        let share = number(&self.0, "partial_rotary_factor")?.unwrap_or(1.0);
        ensure!(share <= 1.0, Damaged, "partial_rotary_factor is {share}, which is above 1");
        Ok((f64::from(head_width) * share) as u32)
    }

    pub fn require_whole_heads(&self) -> Result<()> {
        let share = number(&self.0, "partial_rotary_factor")?.unwrap_or(1.0);
        ensure!(share == 1.0, Unsupported, "partial_rotary_factor is {share}, and this family rotates whole heads");
        Ok(())
    }

    /// What YaRN multiplies the rotated values by.
    fn magnitude(&self, stretch: f32) -> Result<f32> {
        let of_weight = |weight| Rope::yarn_magnitude(stretch, weight);
        Ok(match (self.weight("attention_factor")?, self.weight("mscale")?, self.weight("mscale_all_dim")?) {
            (Some(given), ..) => given,
            (_, Some(above), Some(below)) => of_weight(above) / of_weight(below),
            _ => of_weight(1.0),
        })
    }
}

impl Conversion {
    /// For rope that deals its pairs out to time, height and width in turn. Text has one position for all three.
    pub(in crate::arch) fn rope_sections(&mut self, usual: [u16; 3]) -> Result<()> {
        let rope = self.rope_settings()?;
        let given = rope.0.get("mrope_section").cloned().unwrap_or(json!(usual));
        let sections: [u16; 3] = serde_json::from_value(given.clone()).unwrap_or_default();
        let (pairs, period) = (rope.width(self.head_width()?)? / 2, sections.iter().map(|&size| u32::from(size)).sum());
        let (base, context) = (rope.base()?, f64::from(self.size(&["max_position_embeddings"])?));
        // llama.cpp leaves a pair unturned when its section has run out, where transformers falls back on time.
        let is_right = |pair: u32| {
            let turns = pair.checked_rem(period).is_some_and(|place| place / 3 < sections[place as usize % 3].into());
            turns || period > 0 && context * base.powf(-f64::from(pair) / f64::from(pairs)) < SLIGHT_ANGLE
        };
        ensure!(
            (0..pairs).all(is_right),
            Unsupported,
            "with mrope_section {given}, llama.cpp would not rotate every pair"
        );
        let sections = sections.into_iter().chain([0]).map(|size| Value::I32(size.into()));
        self.set("rope.dimension_sections", Value::array(sections));
        Ok(())
    }

    /// For the families that have one set for all layers.
    pub(in crate::arch) fn rope_settings(&self) -> Result<RopeSettings> {
        let places = ["rope_parameters", "rope_scaling"].map(|name| (name, &self.config[name]));
        RopeSettings::gather(&self.config, "rope_theta", &places)
    }

    /// A family that gives llama.cpp a `rope.scaling.yarn_log_multiplier` sets it first.
    pub(in crate::arch) fn rope(&mut self, settings: &RopeSettings, head_width: u32) -> Result<()> {
        let (base, width) = (settings.base()?, settings.width(head_width)?);
        self.set("rope.dimension_count", Value::U32(width));
        self.set("rope.freq_base", Value::F32(base as f32));
        match settings.kind() {
            "default" => {}
            "llama3" if self.takes_rope_factors => {
                let factors = llama3_factors(settings, self.original_context(settings)?.into(), width)?;
                self.constants.push(Tensor::constant(ROPE_FACTORS, &factors));
            }
            kind @ ("linear" | "yarn") => {
                self.set("rope.scaling.type", kind.into());
                self.set("rope.scaling.factor", Value::F32(settings.number("factor")? as f32));
            }
            _ => bail!(
                Unsupported,
                "its rope_type is {}, and qtool imports linear and yarn, and llama3 where llama.cpp has it",
                settings.0["rope_type"]
            ),
        }
        if settings.kind() == "yarn" { self.yarn(settings) } else { Ok(()) }
    }

    fn yarn(&mut self, settings: &RopeSettings) -> Result<()> {
        self.set("rope.scaling.original_context_length", Value::U32(self.original_context(settings)?));
        for (name, usual) in [("beta_fast", 32.0), ("beta_slow", 1.0)] {
            let Some(turns) = settings.weight(name)? else { continue };
            let is_honoured = turns == usual || self.takes_yarn_bounds;
            ensure!(
                is_honoured || self.has_own_yarn_bounds,
                Unsupported,
                "{name} is {turns}, and llama.cpp has only {usual} for this family"
            );
            if !is_honoured {
                let option = name.replace('_', "-");
                self.warnings.push(format!(
                    "llama.cpp does not read {name} for this family; run it with its option yarn-{option} at {turns}"
                ));
            }
            self.set(&format!("rope.scaling.yarn_{name}"), Value::F32(turns));
        }
        if settings.0["truncate"] == false {
            self.set("rope.scaling.yarn_truncate", Value::Bool(false));
            self.warnings.push(
                "llama.cpp does not read YaRN's `truncate: false`, so its logits differ a little from transformers' and qtool's"
                    .into(),
            );
        }
        let stretch = settings.number("factor")? as f32;
        let is_discounted = self.metadata.iter().any(|(key, _)| key.ends_with(b".yarn_log_multiplier"));
        let discount = match settings.weight("mscale_all_dim")? {
            Some(discount) if is_discounted => discount,
            _ => 0.0,
        };
        let in_llama_cpp = Rope::yarn_magnitude(stretch, 1.0) / Rope::yarn_magnitude(stretch, discount);
        let correction = settings.magnitude(stretch)? / in_llama_cpp;
        if correction != 1.0 {
            self.set("rope.scaling.attn_factor", Value::F32(correction));
        }
        Ok(())
    }

    pub(in crate::arch) fn original_context(&self, settings: &RopeSettings) -> Result<u32> {
        const NAME: &[&str] = &["original_max_position_embeddings"];
        let given = optional_size(&self.config, NAME)?.or(optional_size(&settings.0, NAME)?);
        given.map_or_else(|| self.size(&["max_position_embeddings"]), Ok)
    }
}

/// Llama 3 slows the rotations that take longer than its original context, and blends those near that.
fn llama3_factors(settings: &RopeSettings, context: f64, width: u32) -> Result<Vec<f32>> {
    let (base, factor) = (settings.base()?, settings.number("factor")?);
    let (low, high) = (settings.number("low_freq_factor")?, settings.number("high_freq_factor")?);
    let factor_of = |pair: u32| {
        let turns = context / (std::f64::consts::TAU * base.powf(2.0 * f64::from(pair) / f64::from(width)));
        let kept = ((turns - low) / (high - low).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0);
        (1.0 / ((1.0 - kept) / factor + kept)) as f32
    };
    Ok((0..width / 2).map(factor_of).collect())
}
