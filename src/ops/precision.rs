//! How far a result may be from the reference, given the arithmetic that made it. `docs/verify.md` derives these.

use serde::Serialize;

use super::problem::{InputPrecision, Problem};
use crate::base::names;
use crate::format::UnknownName;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Tolerance {
    pub atol: f64,
    pub rtol: f64,
    pub nmse: f64,
}

/// What a kernel rounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    F32,
    /// Inputs, to int8 in runs of 16.
    Int8,
    /// Inputs and weights, to f16.
    F16,
    /// The same, and the sums too.
    F16Sums,
    /// Inputs, to int8 in blocks of up to 256, whose scales and sums may be f16.
    Q8,
    /// Any of those, as a runtime sees fit.
    Mixed,
}

/// 16 roundings of an f32: room for a fused multiply-add, and for a rotation's seven stages.
const DECODING: Tolerance = Tolerance { atol: 0.0, rtol: 1e-6, nmse: 1e-12 };
/// 128 roundings: 16,384 terms of one sign, added in any order, stay within that.
const SUMMING: Tolerance = Tolerance { atol: 0.0, rtol: 8e-6, nmse: 1e-9 };
/// Rounding 16 inputs to within half of 1/127 of their largest moves them by at most 1/63 of their norm.
const INT8: Tolerance = Tolerance { atol: 0.0, rtol: 1.6e-2, nmse: 5e-4 };
/// For 256 inputs, by four times that.
const Q8: Tolerance = Tolerance { rtol: 4.0 * INT8.rtol, ..INT8 };

/// The most that one rounding to f16 changes a value by, as a share of it; and the step between subnormals.
const F16_ROUNDING: f64 = 1.0 / 2048.0;
const F16_STEP: f64 = 1.0 / 16_777_216.0;

impl Precision {
    pub const ALL: [Self; 6] = [Self::F32, Self::Int8, Self::F16, Self::F16Sums, Self::Q8, Self::Mixed];

    pub fn name(self) -> &'static str {
        ["f32", "int8", "f16_operands", "f16_sums", "q8", "mixed"][self as usize]
    }

    pub fn by_name(name: &str) -> Result<Self, UnknownName> {
        names::find("precision", name, Self::ALL.map(|precision| (precision.name(), precision)))
    }

    pub fn of(activations: InputPrecision) -> Self {
        match activations {
            InputPrecision::F32 => Self::F32,
            InputPrecision::Int8 => Self::Int8,
            InputPrecision::F16 => Self::F16,
        }
    }

    /// Whether values beyond 65,504 overflow.
    pub fn uses_f16(self) -> bool {
        !matches!(self, Self::F32 | Self::Int8)
    }

    /// One-hot inputs lose nothing by rounding to int8, and their sums have one term.
    pub fn tolerance(self, problem: &Problem, one_hot: bool) -> Tolerance {
        let is_summed = problem.input_floats() > 0;
        let terms = match problem.counts().value_format {
            _ if one_hot || !is_summed => 1.0,
            Some(_) => problem.cols.max(problem.rows) as f64,
            None => problem.cols as f64,
        };
        // Two roundings make a scale and a minimum, one a weight, and one an input.
        let operands =
            Tolerance { atol: terms * F16_STEP, rtol: 4.0 * F16_ROUNDING, nmse: (4.0 * F16_ROUNDING).powi(2) };
        // Each addition rounds a partial sum, and those errors add up as a random walk.
        let sums = Tolerance { atol: 0.0, rtol: terms.sqrt() * F16_ROUNDING, nmse: terms * F16_ROUNDING.powi(2) / 3.0 };
        let blocks = Tolerance { nmse: Q8.nmse * problem.operation().error_gain(), ..Q8 };
        match self {
            Self::F32 | Self::Int8 if !is_summed => DECODING,
            Self::F32 => SUMMING,
            Self::Int8 if one_hot => SUMMING,
            Self::Int8 => INT8,
            _ if one_hot || !is_summed => operands,
            Self::F16 => operands,
            Self::F16Sums => operands.plus(sums),
            Self::Q8 => operands.plus(blocks),
            Self::Mixed => operands.plus(sums).plus(blocks),
        }
    }
}

impl Tolerance {
    fn plus(self, other: Self) -> Self {
        Self { atol: self.atol + other.atol, rtol: self.rtol + other.rtol, nmse: self.nmse + other.nmse }
    }
}
