//! Explaining a failure: the worst element, and what the wrong ones have in common.

use serde::{Deserialize, Serialize};

use super::compare::{self, Comparison, Element};
use crate::base::text::plural;
use crate::ops::data::Data;
use crate::ops::output::Output;
use crate::ops::reference::Reference;
use crate::ops::{Place, Problem, Tolerance};

/// Patterns are looked for in this many elements at most.
const MOST_ELEMENTS: usize = 1 << 22;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// Each check that failed, as a sentence.
    pub reasons: Vec<String>,
    /// It is not read back, since JSON has lost its values that are not finite.
    #[serde(skip_deserializing)]
    pub worst: Option<WorstElement>,
    /// What the wrong elements have in common.
    pub patterns: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct WorstElement {
    pub row: usize,
    pub token: Option<usize>,
    /// Unknown where the result is a sum over all of them.
    pub column: Option<usize>,
    pub expected: f64,
    pub got: f32,
    pub written: bool,
    pub allowed: f64,
    /// The block that holds the column, or else the row's first. It has no bytes where many rows make a result.
    pub block: usize,
    pub scales: Vec<f64>,
    pub bytes: Vec<u8>,
}

impl Failure {
    /// One with no results to point to.
    pub fn because(reason: String) -> Self {
        Self { reasons: vec![reason], worst: None, patterns: Vec::new() }
    }
}

pub struct Evidence<'a> {
    pub problem: &'a Problem,
    pub data: &'a Data,
    pub reference: &'a Reference,
    pub output: &'a Output,
    pub tolerance: Tolerance,
}

impl Evidence<'_> {
    pub fn failure(&self, comparison: &Comparison, repeats: bool) -> Option<Failure> {
        let mut reasons = Vec::new();
        if comparison.wrong > 0 {
            let sets = if self.data.sets.len() > 1 {
                format!(", over {} sets of inputs", self.data.sets.len())
            } else {
                String::new()
            };
            reasons.push(format!(
                "{} of {} are out of tolerance{sets}",
                comparison.wrong,
                plural(comparison.elements, "result")
            ));
        }
        if comparison.nmse > self.tolerance.nmse {
            reasons
                .push(format!("the NMSE is {:.2e}, above the limit of {:.2e}", comparison.nmse, self.tolerance.nmse));
        }
        reasons.extend(self.output.faults.iter().cloned());
        if !repeats {
            reasons.push("a second run gave other results, which suggests a race or memory that was never set".into());
        }
        let is_inexact = comparison.wrong > 0 || comparison.nmse > self.tolerance.nmse;
        (!reasons.is_empty()).then(|| Failure {
            reasons,
            worst: if is_inexact { comparison.worst.map(|(element, _)| self.describe(&element)) } else { None },
            patterns: if comparison.wrong > 0 { self.patterns(comparison) } else { Vec::new() },
        })
    }

    fn place(&self, element: &Element) -> Place {
        self.problem.operation().place(self.problem, self.data, element.set, element.line, element.index)
    }

    /// The index and bytes of the block behind an element, if one row is; for `swiglu`, in the gate.
    fn block(&self, element: &Element) -> Option<(usize, &[u8])> {
        let (place, format) = (self.place(element), self.problem.format);
        let (index, bytes) = (place.column.unwrap_or(0) / format.block_weights(), format.block_bytes());
        Some((index, &self.data.weights.row(place.matrix?, place.row)[index * bytes..][..bytes]))
    }

    fn describe(&self, element: &Element) -> WorstElement {
        let (Place { row, token, column, .. }, found) = (self.place(element), self.block(element));
        let scales = found
            .zip(self.problem.format.scales())
            .map(|((_, bytes), scales)| scales.read(self.problem.format.fields, bytes));
        let (block, bytes) = found.unwrap_or_default();
        WorstElement {
            row,
            token,
            column,
            expected: element.expected.want,
            got: element.got,
            written: !element.is_unwritten(),
            allowed: element.allowed(self.tolerance),
            block,
            scales: scales.unwrap_or_default(),
            bytes: bytes.to_vec(),
        }
    }

    fn elements(&self) -> impl Iterator<Item = Element> {
        compare::elements(self.problem, self.reference, self.output)
    }

    fn patterns(&self, comparison: &Comparison) -> Vec<String> {
        let wrong: Vec<_> =
            self.elements().filter(|element| element.share_of(self.tolerance) > 1.0).take(MOST_ELEMENTS).collect();
        let all_seen = wrong.len() == comparison.wrong;
        let found = [
            self.values(&wrong),
            self.subnormal_scales(&wrong),
            if all_seen { self.rows(&wrong) } else { None },
            self.positions(&wrong),
        ];
        found.into_iter().flatten().collect()
    }

    fn values(&self, wrong: &[Element]) -> Option<String> {
        let ratio = |element: &Element| f64::from(element.got) / element.expected.want;
        let clearest = wrong.iter().max_by(|a, b| {
            (a.expected.want / a.expected.size).abs().total_cmp(&(b.expected.want / b.expected.size).abs())
        })?;
        let factor = ratio(clearest);
        let has_factor = |element: &Element| {
            let scaled = factor * element.expected.want;
            // A factor near 1 explains nothing unless it leaves much less error than there was.
            let slack = (1e-4 * factor.abs()).min((factor - 1.0).abs() / 8.0) * element.expected.want.abs();
            (f64::from(element.got) - scaled).abs() <= slack + factor.abs() * element.allowed(self.tolerance)
        };
        if wrong.iter().all(Element::is_unwritten) {
            Some("they were never written".into())
        } else if wrong.iter().all(|element| element.got == 0.0) {
            Some("they are all zero".into())
        } else if wrong.iter().all(|element| !element.got.is_finite()) {
            Some("none of them is finite".into())
        } else if wrong.len() > 2 && wrong.iter().all(has_factor) {
            Some(describe_factor(factor))
        } else {
            self.is_permutation(self.place(&wrong[0]).row)
                .then(|| "they are the right values in the wrong order: a permutation".into())
        }
    }

    /// Whether a row's results, sorted, are its expected ones, sorted.
    fn is_permutation(&self, row: usize) -> bool {
        let row: Vec<_> = self.elements().filter(|element| self.place(element).row == row).collect();
        let (mut got, mut want): (Vec<_>, Vec<_>) =
            row.iter().map(|element| (f64::from(element.got), element.expected.want)).unzip();
        got.sort_by(f64::total_cmp);
        want.sort_by(f64::total_cmp);
        let allowed = row.iter().map(|element| element.allowed(self.tolerance)).fold(0.0, f64::max);
        // Under a loose tolerance, any two lists agree once they are sorted.
        let unsorted =
            row.iter().map(|element| (f64::from(element.got) - element.expected.want).abs()).fold(0.0, f64::max);
        let allowed = allowed.min(unsorted / 100.0);
        row.len() > 1 && got.iter().zip(&want).all(|(got, want)| (got - want).abs() <= allowed)
    }

    fn subnormal_scales(&self, wrong: &[Element]) -> Option<String> {
        let scales = self.problem.format.scales()?;
        let is_subnormal = |element: &Element| {
            self.block(element).is_some_and(|(_, bytes)| scales.any_subnormal(self.problem.format.fields, bytes))
        };
        let telling = wrong.iter().all(is_subnormal) && self.elements().any(|element| !is_subnormal(&element));
        telling.then(|| "only blocks with a subnormal scale are wrong".into())
    }

    fn rows(&self, wrong: &[Element]) -> Option<String> {
        let places = || wrong.iter().map(|element| self.place(element)).filter(|place| place.matrix.is_some());
        let (first, last) = (places().map(|place| place.row).min()?, places().map(|place| place.row).max()?);
        let rows = self.problem.rows;
        match (first, last) {
            _ if first == last && rows > 1 && last == rows - 1 => Some("only the last row is wrong".into()),
            _ if last == rows - 1 && first > rows / 2 => Some(format!("only the last {} rows are wrong", rows - first)),
            _ if first == last && rows > 1 => Some(format!("only row {first} is wrong")),
            _ => None,
        }
    }

    fn positions(&self, wrong: &[Element]) -> Option<String> {
        let block_weights = self.problem.format.block_weights();
        let mut positions = wrong
            .iter()
            .map(|element| Some(self.place(element).column? % block_weights))
            .collect::<Option<Vec<_>>>()?;
        positions.sort_unstable();
        positions.dedup();
        let telling = positions.len() <= block_weights / 8 && wrong.len() >= 4 * positions.len();
        telling.then(|| format!("only these positions within a block are wrong: {positions:?}"))
    }
}

/// A factor near 1 would print as 1, so it is told as an excess.
fn describe_factor(factor: f64) -> String {
    match factor - 1.0 {
        excess if excess.abs() >= 0.01 => format!("each is {factor:.4} times what it should be"),
        excess => {
            format!("each is too {} by {:.1e} of itself", if excess > 0.0 { "large" } else { "small" }, excess.abs())
        }
    }
}
