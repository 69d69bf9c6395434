//! Rotary position embedding, with the scaling that llama.cpp derives from a model's keys.

use super::Builder;
use crate::arch::network::*;
use crate::arch::roles::ROPE_FACTORS;
use crate::error::{Result, ensure};

impl Builder<'_> {
    /// Over the whole of each head.
    pub fn rope(&mut self, pairing: Pairing) -> Result<Rope> {
        let width = self.heads()?.width;
        self.whole_rope(pairing, width)
    }

    pub fn whole_rope(&mut self, pairing: Pairing, head_width: usize) -> Result<Rope> {
        let width = self.size_or("rope.dimension_count", head_width)?;
        ensure!(width == head_width, Damaged, "its rope.dimension_count is not the width of a head");
        self.rope_over(pairing, head_width, 0.0)
    }

    /// Over as much of each head as the model says.
    pub fn partial_rope(&mut self, pairing: Pairing) -> Result<Rope> {
        let head_width = self.heads()?.width;
        let width = self.size_or("rope.dimension_count", head_width)?;
        ensure!(width <= head_width, Damaged, "its rope.dimension_count is above the width of a head");
        self.rope_over(pairing, width, 0.0)
    }

    /// YaRN's correction to the magnitude is divided by one of weight `discount`.
    pub fn rope_over(&mut self, pairing: Pairing, width: usize, discount: f32) -> Result<Rope> {
        ensure!(width.is_multiple_of(2), Damaged, "its heads have an odd width, which rope cannot rotate");
        let stretch = self.number("rope.scaling.factor").or(self.number("rope.scale_linear")).unwrap_or(1.0);
        let mut rope = Rope {
            pairing,
            width,
            base: self.number("rope.freq_base").unwrap_or(1e4),
            factors: self.optional_tensor(ROPE_FACTORS, &[width / 2])?,
            stretch,
            yarn: None,
            magnitude: self.number("rope.scaling.attn_factor").unwrap_or(1.0),
        };
        match self.text("rope.scaling.type") {
            Some("none") => rope.stretch = 1.0,
            Some("linear") | None => {}
            Some("yarn") => {
                rope.magnitude *= Rope::yarn_magnitude(stretch, 1.0) / Rope::yarn_magnitude(stretch, discount);
                rope.yarn = Some(Yarn {
                    original_context: self.original_context()?,
                    fast_turns: self.number("rope.scaling.yarn_beta_fast").unwrap_or(32.0),
                    slow_turns: self.number("rope.scaling.yarn_beta_slow").unwrap_or(1.0),
                    truncates: self.flag("rope.scaling.yarn_truncate").unwrap_or(true),
                });
            }
            Some(other) => self.omit(format!("its rope scaling is {other:?}")),
        }
        Ok(rope)
    }

    /// For the sliding layers of a family in which those are not scaled.
    pub fn sliding_rope(&mut self, pairing: Pairing, width: usize) -> Result<Rope> {
        ensure!(width.is_multiple_of(2), Damaged, "its heads have an odd width, which rope cannot rotate");
        let base = self.number("rope.freq_base_swa").unwrap_or(1e4);
        let magnitude = self.number("rope.scaling.attn_factor").unwrap_or(1.0);
        Ok(Rope { pairing, width, base, factors: None, stretch: 1.0, yarn: None, magnitude })
    }

    pub fn original_context(&self) -> Result<usize> {
        self.size_or("rope.scaling.original_context_length", self.size("context_length")?)
    }
}
