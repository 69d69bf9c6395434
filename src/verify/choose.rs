//! Choosing a run's cases, and saying what they leave out.

use super::case::{Cases, Selection};

use super::tolerance::Tolerances;
use super::{from_model, suite};
use crate::base::monitor::Monitor;
use crate::base::names;
use crate::base::text::listing;
use crate::error::{Context, Result, ensure};
use crate::model::Model;
use crate::runner::{Exception, Origin, Runner};

const MOST_SHOWN: usize = 6;

pub struct CaseChooser<'a> {
    pub runners: Vec<&'a dyn Runner>,
    /// Whose tensors to use, in place of the seeded suite.
    pub model: Option<&'a Model>,
    pub selection: &'a Selection,
    /// If there are any, only the cases of these names.
    pub case_names: &'a [String],
    pub seed: u64,
    pub tolerances: &'a Tolerances,
}

impl<'a> CaseChooser<'a> {
    /// Warns of whatever a pass must not be taken to cover.
    pub fn cases(&self, monitor: &dyn Monitor) -> Result<Cases<'a>> {
        let mut all = Cases { omits_expected_failures: !self.selection.ops.is_empty(), ..Cases::default() };
        for &runner in &self.runners {
            let found = match self.model {
                Some(model) => from_model::cases(model, runner, self.selection, self.seed),
                None => suite::cases(runner, self.selection, self.tolerances, self.seed),
            };
            all.cases.extend(found.cases);
            all.skipped.extend(found.skipped);
            runner.about().caveats.iter().for_each(|caveat| monitor.warn(caveat));
        }
        self.keep_named(&mut all)?;
        self.warn_of_uncovered_formats(&all, monitor);
        let with_precision =
            all.cases.iter().map(|case| (case.problem, self.tolerances.precision_of(case.runner, &case.problem)));
        let idle = self.tolerances.idle_tables(&with_precision.collect::<Vec<_>>());
        if !idle.is_empty() && self.case_names.is_empty() {
            monitor.warn(&format!("no case comes under the tolerances for {}", listing(idle, MOST_SHOWN)));
        }
        Ok(all)
    }

    fn is_ours(&self) -> bool {
        self.runners.iter().all(|runner| runner.about().origin == Origin::Own)
    }

    fn keep_named(&self, all: &mut Cases<'a>) -> Result<()> {
        let cause = match (self.model, self.is_ours()) {
            (Some(_), false) => "the model has no tensor of a format and shape that the kernel supports",
            (Some(_), true) => "the model has no tensor for those formats and ops",
            (None, false) => {
                "the kernel implements none of those formats and ops, or its `shapes.when` rules every case out"
            }
            (None, true) => "there is no kernel for those formats and ops",
        };
        ensure!(!all.cases.is_empty(), Invalid, "nothing is selected: {cause}");
        if self.case_names.is_empty() {
            return Ok(());
        }
        let known = all.cases.iter().map(|case| &case.name).chain(all.skipped.iter().map(|case| &case.name));
        let known: Vec<_> = known.cloned().collect();
        let find = |name: &String| names::find("case", name, known.iter().map(|name| (name.as_str(), name)));
        let wanted = self.case_names.iter().map(find).collect::<Result<Vec<_>, _>>();
        let wanted = wanted.context("nothing is selected among this kernel's cases")?;
        let mut unwanted = all.cases.iter().filter(|case| !wanted.contains(&&case.name));
        all.omits_expected_failures |= unwanted
            .any(|case| matches!(case.runner.exception(&case.problem, &case.name), Some(Exception::ExpectFailure(_))));
        all.cases.retain(|case| wanted.contains(&&case.name));
        all.skipped.retain(|case| wanted.contains(&&case.name));
        let why = all.skipped.first().map_or("", |skipped| &skipped.reason);
        ensure!(!all.cases.is_empty(), Invalid, "nothing is selected: that case is skipped, since {why}");
        Ok(())
    }

    fn warn_of_uncovered_formats(&self, all: &Cases<'_>, monitor: &dyn Monitor) {
        let mut wanted = self.selection.formats.clone();
        if let Some(model) = self.model
            && wanted.is_empty()
            && self.selection.ops.is_empty()
        {
            wanted.extend(model.tensors().iter().map(|tensor| tensor.format()).filter(|format| format.is_quantized()));
        }
        wanted.sort_by_key(|format| format.name());
        wanted.dedup();
        for format in wanted.into_iter().filter(|format| all.cases.iter().all(|case| case.problem.format != *format)) {
            monitor.warn(&format!("no case covers {format}"));
        }
    }
}
