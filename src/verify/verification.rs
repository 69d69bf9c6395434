//! All that a run of `verify` has found, and whether that is a pass.

use super::case::Skipped;
use super::forward::ForwardResult;
use super::run::{CaseResult, Findings};
use crate::base::text::{distinct, listing, plural};
use crate::error::{Error, ErrorKind, Result};
use crate::output::Inputs;
use crate::runner::About;

const MOST_NAMED: usize = 3;

#[derive(Default)]
pub struct Verification {
    /// Those that could be opened.
    pub kernels: Vec<About>,
    pub results: Vec<CaseResult>,
    pub skipped: Vec<Skipped>,
    pub forward: Vec<ForwardResult>,
    /// Kernels that have failed outside any case, each with the reason.
    pub failed_kernels: Vec<(String, String)>,
    /// What a pass must not be taken to cover, beside what the cases say of themselves.
    pub remarks: Vec<String>,
    pub errors: Vec<KernelError>,
    /// Whether anything that was skipped, cut or overridden is a failure.
    pub fails_on_skip: bool,
    /// The files that no report may replace.
    pub inputs: Inputs,
}

/// Why a kernel, or with no name the whole run, was not shown to be right or wrong.
pub struct KernelError {
    pub kernel: Option<String>,
    pub error: Error,
}

impl Verification {
    /// For a run that has no results.
    pub fn ended_by(error: Error) -> Self {
        Self { errors: vec![KernelError { kernel: None, error }], ..Self::default() }
    }

    pub(super) fn add(&mut self, about: &About, findings: Findings) {
        self.kernels.push(about.clone());
        self.results.extend(findings.results);
        self.skipped.extend(findings.skipped);
        self.remarks
            .extend(about.caveats.iter().chain(&findings.caveats).map(|caveat| format!("{}: {caveat}", about.name)));
        self.errors.extend(findings.error.map(|error| KernelError { kernel: Some(about.name.clone()), error }));
    }

    pub fn failures(&self) -> usize {
        let of_cases = self.results.iter().filter(|result| result.failure().is_some()).count();
        of_cases + self.forward.iter().filter(|result| !result.passed).count() + self.failed_kernels.len()
    }

    pub fn expected_failures(&self) -> impl Iterator<Item = (&CaseResult, &str)> {
        let failed = self.results.iter().filter(|result| result.verdict.failure.is_some());
        failed.filter_map(|result| Some((result, result.expected.as_deref()?)))
    }

    /// Whatever was cut or overridden, as sentences. Skipped cases and expected failures are not among them.
    pub fn caveats(&self) -> Vec<String> {
        let of_cases = |what: &str, has_it: fn(&CaseResult) -> bool| {
            let names = Vec::from_iter(self.results.iter().filter(|result| has_it(result)).map(|result| &result.name));
            let count = plural(names.len(), "case");
            (!names.is_empty()).then(|| format!("{count} {what} ({})", listing(distinct(names), MOST_NAMED)))
        };
        let of_cases = [
            of_cases("cut down to a size that the kernel supports", |result| result.is_cut),
            of_cases("judged by a wider tolerance than the kernel's own", |result| result.is_loosened),
        ];
        of_cases.into_iter().flatten().chain(self.remarks.iter().cloned()).collect()
    }

    pub fn has_gaps(&self) -> bool {
        !self.skipped.is_empty() || self.expected_failures().next().is_some() || !self.caveats().is_empty()
    }

    pub fn passed(&self) -> bool {
        self.errors.is_empty() && self.failures() == 0 && !(self.fails_on_skip && self.has_gaps())
    }

    /// Fails with all its errors, if it has any.
    pub fn into_passed(mut self) -> Result<bool> {
        if self.errors.iter().any(|found| found.error.kind == ErrorKind::Interrupted) {
            return Err(Error::interrupted());
        }
        let messages = Vec::from_iter(self.errors.iter().map(|found| found.error.to_string()));
        match self.errors.pop() {
            None => Ok(self.passed()),
            Some(only) if messages.len() == 1 => Err(only.error),
            Some(last) => Err(Error::new(last.error.kind, messages.join("\n"))),
        }
    }
}
