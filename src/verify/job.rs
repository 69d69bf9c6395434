//! One run of `verify`: choosing its cases, saying what they leave out, and running them.

use super::case::{Case, Cases, Selection};
use super::run::{self, CaseResult};
use super::tolerance::Tolerances;
use super::{from_model, suite};
use crate::error::{Context, Result, ensure};
use crate::gpu::{Builtin, Gpu, Kernel};
use crate::model::Model;
use crate::monitor::{Monitor, Stage};
use crate::names;
use crate::text::{listing, plural};

const MOST_SHOWN: usize = 6;

pub struct Job<'a> {
    pub gpu: &'a Gpu,
    /// Opens another device on the same adapter.
    pub reopen: &'a dyn Fn() -> Result<Gpu>,
    pub kernel: &'a dyn Kernel,
    /// Whose tensors to use, in place of the seeded suite.
    pub model: Option<&'a Model>,
    pub selection: Selection,
    /// If there are any, only the cases of these names.
    pub case_names: &'a [String],
    pub seed: u64,
    pub tolerances: Tolerances,
}

impl<'a> Job<'a> {
    /// Warns of whatever a pass must not be taken to cover.
    pub fn cases(&self, monitor: &dyn Monitor) -> Result<Cases<'a>> {
        let Cases { cases, left_out } = match self.model {
            Some(model) => from_model::cases(model, self.kernel, &self.selection, self.seed),
            None => suite::cases(self.gpu, self.kernel, &self.selection, self.seed),
        };
        if !left_out.is_empty() && self.case_names.is_empty() {
            let more = if left_out.len() > MOST_SHOWN { ", and more" } else { "" };
            let (count, shown) =
                (plural(left_out.len(), "case"), left_out[..left_out.len().min(MOST_SHOWN)].join("; "));
            monitor.warn(&format!("{count} left out, in shapes that the kernel does not support: {shown}{more}"));
        }
        let cases = self.named(cases)?;
        self.warn_of_uncovered_formats(&cases, monitor);
        let idle = self.tolerances.idle_tables(cases.iter().map(|case| &case.problem));
        if !idle.is_empty() && self.case_names.is_empty() {
            monitor.warn(&format!("no case comes under the tolerances for {}", listing(idle, MOST_SHOWN)));
        }
        Ok(Cases { cases, left_out })
    }

    pub fn run(&self, cases: &[Case<'_>], monitor: &dyn Monitor) -> Result<Vec<CaseResult>> {
        monitor.start(Stage::Cases, cases.len() as u64);
        // A software device compiles one shader at a time, so each further thread gets a device of its own.
        let count = if self.gpu.info.is_software() && self.kernel.is_builtin() { run::threads() - 1 } else { 0 };
        let open = |_| (self.reopen)().and_then(|gpu| Ok((Builtin::new(&gpu)?, gpu)));
        let spares = (0..count).map(open).collect::<Result<Vec<_>>>()?;
        let spares = spares.iter().map(|(kernel, gpu)| (gpu, kernel as &dyn Kernel));
        let workers: Vec<_> = [(self.gpu, self.kernel)].into_iter().chain(spares).collect();
        run::run(&workers, cases, &self.tolerances, &|| monitor.advance(1))
    }

    fn named(&self, mut cases: Vec<Case<'a>>) -> Result<Vec<Case<'a>>> {
        let cause = match (self.model, self.kernel.is_builtin()) {
            (Some(_), false) => "the model has no tensor of a format and shape that the kernel supports",
            (Some(_), true) => "the model has no tensor for those formats and ops",
            (None, false) => {
                "the kernel implements none of those formats and ops, or its `shapes.when` rules every case out"
            }
            (None, true) => "there is no kernel for those formats and ops",
        };
        ensure!(!cases.is_empty(), Invalid, "nothing is selected: {cause}");
        let known: Vec<_> = cases.iter().map(|case| case.name.clone()).collect();
        let find = |name: &String| names::find("case", name, known.iter().map(|name| (name.as_str(), name)));
        let wanted = self.case_names.iter().map(find).collect::<Result<Vec<_>, _>>();
        let wanted = wanted.context("nothing is selected among this kernel's cases")?;
        cases.retain(|case| wanted.is_empty() || wanted.contains(&&case.name));
        Ok(cases)
    }

    fn warn_of_uncovered_formats(&self, cases: &[Case<'_>], monitor: &dyn Monitor) {
        let mut wanted = self.selection.formats.clone();
        if let Some(model) = self.model.filter(|_| wanted.is_empty() && self.kernel.is_builtin()) {
            let formats = model.tensors().iter().map(|tensor| tensor.format());
            wanted.extend(formats.filter(|format| format.is_quantized() && format.shader.is_none()));
        }
        wanted.sort_by_key(|format| format.name());
        wanted.dedup();
        for format in wanted.into_iter().filter(|format| cases.iter().all(|case| case.problem.format != *format)) {
            monitor.warn(&format!("no case covers {format}"));
        }
    }
}
