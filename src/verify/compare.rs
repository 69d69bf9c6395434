//! When a result passes.

use std::collections::HashMap;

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

/// Neighbouring results that take in their line's reference at most once. Where rows repeat, so do stretches.
#[derive(Clone, Copy)]
struct Stretch<'a> {
    set: usize,
    line: usize,
    start: usize,
    bits: &'a [u32],
    expected: &'a [Expected],
}

impl Stretch<'_> {
    fn elements(self) -> impl Iterator<Item = Element> {
        let Self { set, line, start, .. } = self;
        let element =
            move |((&bits, &expected), index)| Element { set, line, index, got: f32::from_bits(bits), expected };
        self.bits.iter().zip(self.expected).zip(start..).map(element)
    }
}

fn stretches<'a>(
    problem: &'a Problem,
    reference: &'a Reference,
    output: &'a Output,
) -> impl Iterator<Item = Stretch<'a>> {
    let width = problem.operation().output_shape(problem).1;
    let sets = output.sets.iter().enumerate();
    let lines = sets.flat_map(move |(set, bits)| bits.chunks(width).enumerate().map(move |line| (set, line)));
    lines.flat_map(move |(set, (line, bits))| {
        let expected = reference.line(set, line);
        let stretch = move |(n, bits)| Stretch { set, line, start: n * expected.len(), bits, expected };
        bits.chunks(expected.len()).enumerate().map(stretch)
    })
}

pub fn elements<'a>(
    problem: &'a Problem,
    reference: &'a Reference,
    output: &'a Output,
) -> impl Iterator<Item = Element> + 'a {
    stretches(problem, reference, output).flat_map(Stretch::elements)
}

/// A comparison in the making.
#[derive(Clone, Copy, Default)]
struct Tally {
    comparison: Comparison,
    squared_error: f64,
    squared_want: f64,
}

impl Tally {
    fn of(element: Element, tolerance: Tolerance) -> Self {
        let (error, share) = (element.error(), element.share_of(tolerance));
        let is_finite = error.is_finite() && element.got.is_finite();
        let (max_abs_error, want) = if is_finite { (error, element.expected.want) } else { (0.0, 0.0) };
        let (wrong, worst) = (usize::from(share > 1.0), Some((element, share)));
        let comparison = Comparison { elements: 1, wrong, max_abs_error, nmse: 0.0, worst };
        Self { comparison, squared_error: max_abs_error * max_abs_error, squared_want: want * want }
    }

    /// Of equally bad elements, the earlier stays the worst.
    fn then(mut self, later: Self) -> Self {
        let (ours, theirs) = (&mut self.comparison, later.comparison);
        ours.elements += theirs.elements;
        ours.wrong += theirs.wrong;
        ours.max_abs_error = ours.max_abs_error.max(theirs.max_abs_error);
        if ours.worst.is_none_or(|(_, worst)| theirs.worst.is_some_and(|(_, share)| share > worst)) {
            ours.worst = theirs.worst;
        }
        self.squared_error += later.squared_error;
        self.squared_want += later.squared_want;
        self
    }
}

pub fn compare(problem: &Problem, reference: &Reference, output: &Output, tolerance: Tolerance) -> Comparison {
    let tally_of = |stretch: Stretch<'_>| {
        stretch.elements().fold(Tally::default(), |tally, element| tally.then(Tally::of(element, tolerance)))
    };
    // A benchmark's millions of results are mostly the same bits against the same reference, which are judged once.
    let mut firsts = HashMap::new();
    let tallies = stretches(problem, reference, output).map(|stretch| {
        let (bits, tally) =
            *firsts.entry(stretch.expected.as_ptr()).or_insert_with(|| (stretch.bits, tally_of(stretch)));
        if bits == stretch.bits { tally } else { tally_of(stretch) }
    });
    let Tally { comparison, squared_error, squared_want } = tallies.fold(Tally::default(), Tally::then);
    let nmse = if squared_error == 0.0 { 0.0 } else { (squared_error / squared_want).min(f64::MAX) };
    Comparison { nmse, ..comparison }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_in_a_repeated_row_is_found_and_placed() {
        use crate::ops::data::{self, Blocks, Inputs};
        let problem = crate::ops::Op::Matvec.problem(&crate::format::registry::Q4_0, 5000, 256);
        let rng = &mut fastrand::Rng::with_seed(1);
        let weights = data::weights(rng, &problem, Blocks::Arbitrary).unwrap();
        let reference = problem
            .operation()
            .reference(&problem, &data::with_inputs(rng, &problem, weights, Inputs::ToTime).unwrap())
            .unwrap();
        let period = reference.line(0, 0);
        assert!(period.len() < 2000);
        let right = period.iter().cycle().take(5000).map(|expected| (expected.want as f32).to_bits());
        let mut output = Output { sets: vec![right.collect()], ..Output::default() };
        output.sets[0][4000] = UNWRITTEN;
        let found = compare(&problem, &reference, &output, Tolerance { atol: 0.0, rtol: 1e-6, nmse: 0.0 });
        assert_eq!((found.elements, found.wrong, found.worst.unwrap().0.index), (5000, 1, 4000));
    }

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
