//! The old versions of a run's kernels, and which of the new ones each stands beside.

use super::key::Key;
use super::measurement::Measurement;
use super::record::Run;
use crate::error::{Result, ensure};
use crate::format::Format;
use crate::ops::{Counts, Problem};
use crate::runner::{Exception, Origin, Runner};

pub struct Against<'a> {
    /// Each old kernel, with the name of its new version, or its own if it has none.
    pub old: Vec<(String, &'a dyn Runner)>,
    /// Of a new time to an old one.
    pub most_ratio: f64,
}

impl<'a> Against<'a> {
    /// Manifests pair by their names, unless there is one of each, and builds of ggml by their back ends.
    pub fn new(new: &[&dyn Runner], old: &[&'a dyn Runner], max_regression_percent: f64) -> Result<Self> {
        let is_pair = |first: &dyn Runner, second: &dyn Runner| match (&first.about().origin, &second.about().origin) {
            (Origin::Ggml { backend, .. }, Origin::Ggml { backend: other, .. }) => backend == other,
            _ => first.about().name == second.about().name || (new.len(), old.len()) == (1, 1),
        };
        let partner = |old: &dyn Runner| new.iter().find(|new| is_pair(**new, old)).map(|new| new.about().name.clone());
        ensure!(
            old.iter().any(|old| partner(*old).is_some()),
            Invalid,
            "no old kernel that can be run has the name of a new one"
        );
        let old = old.iter().map(|&old| (partner(old).unwrap_or_else(|| old.about().name.clone()), old)).collect();
        Ok(Self { old, most_ratio: 1.0 + max_regression_percent / 100.0 })
    }

    /// The old version of a case. A format that each version defines for itself is matched by its name.
    pub fn case(&self, kernel: &str, problem: &Problem) -> Option<(&'a dyn Runner, Problem)> {
        let &(_, old) = self.old.iter().find(|(name, _)| name == kernel)?;
        let is_its = |format: &&'static Format| {
            format.name() == problem.format.name() && old.implements(problem.op(), format, problem.activations)
        };
        let format = Format::all().find(is_its)?;
        let value_format =
            problem.counts().value_format.map(|values| if values == problem.format { format } else { values });
        let theirs = Problem { format, ..problem.with_counts(Counts { value_format, ..problem.counts() }) };
        let is_skipped = matches!(old.exception(&theirs, ""), Some(Exception::Skip(_)));
        (old.adapt(theirs) == Some(theirs) && !is_skipped).then_some((old, theirs))
    }
}

/// As a gate takes them: the cases that were timed in turns, and those of `old_keys` that the new versions lack.
pub fn baseline(run: &Run, old_keys: Vec<Key>) -> Run {
    let paired = run.results.iter().filter_map(|new| Some(new.clone().timed(new.turns.as_ref()?.old, None)));
    let lacking =
        old_keys.into_iter().filter(|key| run.keys().all(|new| new != key)).map(|key| Measurement::new(key, 0));
    Run::new(run.adapter.clone(), &run.timing, paired.chain(lacking).collect())
}
