//! Choosing each kernel's cases, and saying what a run's choice leaves out.

use super::case::{Case, Cases, Selection};
use super::tolerance::Tolerances;
use super::{from_model, suite};
use crate::base::monitor::Monitor;
use crate::base::names::{self, normalise};
use crate::base::text::listing;
use crate::error::{Context, Result, ensure};
use crate::model::Model;
use crate::ops::{Op, Precision, Problem};
use crate::runner::{Exception, Origin, Runner};

const MOST_SHOWN: usize = 6;

pub struct CaseChooser<'a> {
    /// Whose tensors to use, or what rows and columns, in place of the seeded suite.
    pub model: Option<&'a Model>,
    pub shapes: &'a [(usize, usize)],
    pub selection: &'a Selection,
    /// If there are any, only the cases of these names.
    pub case_names: &'a [String],
    pub seed: u64,
    pub tolerances: &'a Tolerances,
    pub offered: Offered,
}

/// What all the kernels so far have had to choose from, and what was chosen.
#[derive(Default)]
pub struct Offered {
    names: Vec<String>,
    chosen: Vec<(Problem, Precision)>,
    /// Of the cases that were named.
    first_skip: Option<String>,
    has_cases: bool,
    has_users_kernel: bool,
}

impl<'a> CaseChooser<'a> {
    pub fn cases<'r>(&mut self, runner: &'r dyn Runner) -> Cases<'r>
    where
        'a: 'r,
    {
        let mut all = match self.model {
            Some(model) => from_model::cases(model, runner, self.selection, self.seed),
            None if self.shapes.is_empty() => {
                suite::cases(runner, self.selection, self.tolerances, self.seed, self.case_names.is_empty())
            }
            None => suite::of_shapes(runner, self.selection, self.shapes, self.seed),
        };
        all.omits_expected_failures = !self.shapes.is_empty() || self.other_ops_may_fail(runner);
        self.offered.has_cases |= !all.cases.is_empty();
        self.offered.has_users_kernel |= runner.about().origin != Origin::Own;
        if !self.case_names.is_empty() {
            self.keep_named(&mut all);
        }
        let with_precision =
            all.cases.iter().map(|case| (case.problem, self.tolerances.precision_of(runner, &case.problem)));
        self.offered.chosen.extend(with_precision);
        all
    }

    /// Whether a failure is expected in an op that is not selected.
    fn other_ops_may_fail(&self, runner: &dyn Runner) -> bool {
        let ops = Vec::from_iter(Op::ALL.into_iter().filter(|op| !self.selection.ops.contains(op)));
        if self.selection.ops.is_empty() || ops.is_empty() || runner.about().origin == Origin::Own {
            return false;
        }
        let others = Selection { ops, ..self.selection.clone() };
        suite::cases(runner, &others, self.tolerances, self.seed, false).cases.iter().any(is_expected_to_fail)
    }

    fn keep_named(&mut self, all: &mut Cases<'_>) {
        let names = all.cases.iter().map(|case| &case.name).chain(all.skipped.iter().map(|case| &case.name));
        self.offered.names.extend(names.cloned());
        let is_wanted = |name: &str| self.case_names.iter().any(|wanted| normalise(wanted) == normalise(name));
        let mut unwanted = all.cases.iter().filter(|case| !is_wanted(&case.name));
        all.omits_expected_failures |= unwanted.any(is_expected_to_fail);
        all.cases.retain(|case| is_wanted(&case.name));
        all.skipped.retain(|case| is_wanted(&case.name));
        self.offered.first_skip =
            self.offered.first_skip.take().or(all.skipped.first().map(|skipped| skipped.reason.clone()));
    }

    /// Once every kernel has had its turn. Fails for a selection that cannot have been meant, and warns of idle parts of one.
    pub fn check(&self, monitor: &dyn Monitor) -> Result<()> {
        let Offered { names, chosen, first_skip, has_cases, has_users_kernel } = &self.offered;
        let cause = match (self.model, has_users_kernel) {
            (Some(_), true) => "the model has no tensor of a format and shape that the kernel supports",
            (Some(_), false) => "the model has no tensor for those formats and ops",
            (None, _) if !self.shapes.is_empty() => "no kernel for those formats and ops takes those shapes",
            (None, true) => {
                "the kernel implements none of those formats and ops, or its `shapes.when` rules every case out"
            }
            (None, false) => "there is no kernel for those formats and ops",
        };
        ensure!(*has_cases, Invalid, "nothing is selected: {cause}");
        for name in self.case_names {
            let found = names::find("case", name, names.iter().map(|name| (name.as_str(), ())));
            found.context("nothing is selected among this kernel's cases")?;
        }
        let why = first_skip.as_deref().unwrap_or_default();
        ensure!(!chosen.is_empty(), Invalid, "nothing is selected: that case is skipped, since {why}");

        let idle = self.tolerances.idle_tables(chosen);
        if !idle.is_empty() && self.case_names.is_empty() {
            monitor.warn(&format!("no case comes under the tolerances for {}", listing(idle, MOST_SHOWN)));
        }
        Ok(())
    }

    /// A sentence for each format that was asked for, or that the model has, and that no case was chosen for.
    pub fn uncovered_formats(&self) -> Vec<String> {
        let mut wanted = self.selection.formats.clone();
        if let Some(model) = self.model
            && wanted.is_empty()
            && self.selection.ops.is_empty()
        {
            wanted.extend(model.tensors().iter().map(|tensor| tensor.format()).filter(|format| format.is_quantized()));
        }
        wanted.sort_by_key(|format| format.name());
        wanted.dedup();
        wanted.retain(|&format| self.offered.chosen.iter().all(|(problem, _)| problem.format != format));
        wanted.into_iter().map(|format| format!("no case covers {format}")).collect()
    }
}

fn is_expected_to_fail(case: &Case<'_>) -> bool {
    matches!(case.runner.exception(&case.problem, &case.name), Some(Exception::ExpectFailure(_)))
}
