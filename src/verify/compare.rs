//! When a result passes.

use crate::ops::output::{Output, UNWRITTEN};
use crate::ops::reference::{Expected, Reference};
use crate::ops::{Problem, Tolerance};

#[derive(Clone, Copy, Debug, Default)]
pub struct Comparison {
    pub elements: usize,
    pub wrong: usize,
    /// These two are over the elements that are finite on both sides.
    pub max_abs_error: f64,
    pub nmse: f64,
    /// The element whose error is the largest share of what it is allowed, and that share.
    pub worst: Option<(Element, f64)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Element {
    pub set: usize,
    pub line: usize,
    pub index: usize,
    pub got: f32,
    pub expected: Expected,
}

impl Element {
    pub fn is_unwritten(&self) -> bool {
        self.got.to_bits() == UNWRITTEN
    }

    pub fn allowed(&self, tolerance: Tolerance) -> f64 {
        tolerance.atol + tolerance.rtol * self.expected.size
    }

    /// Infinite where a value that is not finite is not met by the same.
    fn error(&self) -> f64 {
        let (got, want) = (f64::from(self.got), self.expected.want);
        let rounded = want as f32;
        if self.is_unwritten() {
            f64::INFINITY
        } else if !rounded.is_finite() || !got.is_finite() {
            if self.got == rounded || got.is_nan() && want.is_nan() { 0.0 } else { f64::INFINITY }
        } else if !rounded.is_normal() && (got == 0.0 || self.got == rounded) {
            // A GPU may flush a subnormal result.
            0.0
        } else {
            (got - want).abs()
        }
    }

    /// Above 1, the element is wrong.
    pub fn share_of(&self, tolerance: Tolerance) -> f64 {
        match self.error() {
            error @ (0.0 | f64::INFINITY) => error,
            error => error / self.allowed(tolerance),
        }
    }
}

pub fn elements<'a>(
    problem: &'a Problem,
    reference: &'a Reference,
    output: &'a Output,
) -> impl Iterator<Item = Element> + 'a {
    let width = problem.op.output_shape(problem).1;
    let lines = output
        .sets
        .iter()
        .enumerate()
        .flat_map(move |(set, bits)| bits.chunks(width).enumerate().map(move |line| (set, line)));
    lines.flat_map(move |(set, (line, bits))| {
        let results = bits.iter().zip(reference.line(set, line).iter().cycle()).enumerate();
        results.map(move |(index, (&bits, &expected))| Element {
            set,
            line,
            index,
            got: f32::from_bits(bits),
            expected,
        })
    })
}

pub fn compare(problem: &Problem, reference: &Reference, output: &Output, tolerance: Tolerance) -> Comparison {
    let mut comparison = Comparison::default();
    let (mut squared_error, mut squared_want) = (0.0, 0.0);
    elements(problem, reference, output).for_each(|element| {
        let (error, share) = (element.error(), element.share_of(tolerance));
        comparison.elements += 1;
        comparison.wrong += usize::from(share > 1.0);
        if comparison.worst.is_none_or(|(_, worst)| share > worst) {
            comparison.worst = Some((element, share));
        }
        if error.is_finite() && element.got.is_finite() {
            comparison.max_abs_error = comparison.max_abs_error.max(error);
            squared_error += error * error;
            squared_want += element.expected.want * element.expected.want;
        }
    });
    comparison.nmse = if squared_error == 0.0 { 0.0 } else { (squared_error / squared_want).min(f64::MAX) };
    comparison
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_values_must_be_met_by_the_same() {
        let passes = |got: f32, want: f64| {
            let element =
                Element { set: 0, line: 0, index: 0, got, expected: Expected { want, size: want.abs().min(1.0) } };
            element.share_of(Tolerance { atol: 0.0, rtol: 1e-6, nmse: 0.0 }) <= 1.0
        };
        assert!(passes(f32::NAN, f64::NAN) && passes(f32::INFINITY, 1e39) && passes(0.0, 1e-39) && passes(-0.0, 0.0));
        assert!(!passes(f32::from_bits(UNWRITTEN), f64::NAN), "an untouched output is no NaN result");
        assert!(!passes(f32::NAN, 1.0) && !passes(1.0, f64::NAN) && !passes(f32::NEG_INFINITY, f64::INFINITY));
        assert!(!passes(0.0, 2e-38) && !passes(1e-30, 0.0) && !passes(1.000_002, 1.0));
    }
}
