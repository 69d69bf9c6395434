//! Mamba-2's settings, which each family names in its own way.

use super::Conversion;
use crate::error::{Result, ensure};
use crate::model::Value;

/// The config's names.
pub struct StateSpaceNames {
    pub heads: &'static str,
    pub state: &'static str,
    pub groups: &'static str,
    pub taps: &'static str,
}

impl Conversion {
    /// `inner` is the width of all the heads together.
    pub(in crate::arch) fn state_space(&mut self, inner: u64, names: StateSpaceNames) -> Result<()> {
        // Infinity is not JSON, so it is saved in several ways, none of them a number.
        let limits = &self.config["time_step_limit"];
        let is_unlimited = limits.is_null() || limits[0].as_f64() == Some(0.0) && !limits[1].is_number();
        ensure!(is_unlimited, Unsupported, "time_step_limit is {limits}, and llama.cpp has no limit");
        self.set("ssm.inner_size", Value::U32(inner.min(u32::MAX.into()) as u32));
        self.copy_sizes(&[
            ("ssm.time_step_rank", names.heads),
            ("ssm.state_size", names.state),
            ("ssm.group_count", names.groups),
            ("ssm.conv_kernel", names.taps),
        ])
    }

    /// Sets a size for the layers that have the part, and 0 for the others. llama.cpp tells a layer's kind by those zeros.
    pub(in crate::arch) fn set_where(&mut self, setting: &str, size: u32, has_part: impl IntoIterator<Item = bool>) {
        self.set(
            setting,
            Value::array(has_part.into_iter().map(|has_it| Value::I32(if has_it { size as i32 } else { 0 }))),
        );
    }
}
