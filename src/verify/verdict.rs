//! Judging what one case has given.

use super::compare::{self, Comparison};
use super::diagnose::{Evidence, Failure};
use crate::ops::data::Data;
use crate::ops::output::Output;
use crate::ops::reference::Reference;
use crate::ops::{Problem, Tolerance};
use crate::runner::{Loaded, Stop};

#[derive(Default)]
pub struct Verdict {
    pub comparison: Comparison,
    pub failure: Option<Failure>,
    /// Whether the results are the interpreter's, since the adapter could give none that count.
    pub is_interpreted: bool,
}

/// A case's operands, and what its results are held to.
#[derive(Clone, Copy)]
pub struct Standard<'a> {
    pub problem: &'a Problem,
    pub data: &'a Data,
    pub reference: &'a Reference,
    pub tolerance: Tolerance,
}

/// Runs a case twice, and says whether its results are right, stay in bounds and repeat.
pub fn judge(case: &mut dyn Loaded, standard: Standard<'_>) -> Result<Verdict, Stop> {
    let (mut output, again) = (case.run()?, case.run()?);
    let repeats = again.sets == output.sets;
    if output.faults.is_empty() {
        output.faults = again.faults;
    }
    let excuse = if output.faults.is_empty() { output.excuse.take() } else { None };
    match (standard.verdict(output, repeats), excuse) {
        (Verdict { failure: Some(_), .. }, Some(excuse)) => Err(Stop::Skipped(excuse)),
        (verdict, _) => Ok(verdict),
    }
}

impl Standard<'_> {
    /// `output` may have only the first sets.
    pub fn verdict(self, mut output: Output, repeats: bool) -> Verdict {
        let Self { problem, data, reference, mut tolerance } = self;
        if output.sets.len() < data.sets.len() {
            // Of few results, it could be decided by one that happens to be near zero.
            tolerance.nmse = f64::INFINITY;
        }
        let comparison = if problem.operation().writes_cache() {
            output.faults.extend(problem.operation().wrong_bytes(problem, data, &output.sets));
            Comparison::default()
        } else {
            compare::compare(problem, reference, &output, tolerance)
        };
        let failure = Evidence { problem, data, reference, output: &output, tolerance }.failure(&comparison, repeats);
        Verdict { comparison, failure, is_interpreted: false }
    }
}

impl Verdict {
    pub fn failed(reason: String) -> Self {
        Self { failure: Some(Failure::because(reason)), ..Self::default() }
    }
}
