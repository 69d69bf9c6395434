//! The report for scripts.

use serde_json::json;

use super::VerifyReport;
use crate::runner::About;
use crate::verify::{CaseResult, Drafted, KernelError, Skipped};

impl VerifyReport<'_> {
    pub fn json(&self) -> String {
        let case = |result: &CaseResult| {
            let (problem, verdict) = (&result.problem, &result.verdict);
            json!({
                "kernel": result.kernel.name,
                "op": problem.op(),
                "format": problem.format.name(),
                "activations": problem.activations,
                "case": result.name,
                "rows": problem.rows,
                "cols": problem.cols,
                "tokens": problem.counts().batch,
                "detail": problem.operation().detail(problem),
                "passed": result.failure().is_none(),
                "expected_failure": if verdict.failure.is_some() { &result.expected } else { &None },
                "precision": result.precision.name(),
                "max_abs_error": verdict.comparison.max_abs_error,
                "nmse": verdict.comparison.nmse,
                "tolerance": result.tolerance,
                "loosened": result.is_loosened,
                "cut": result.is_cut,
                "interpreted": verdict.is_interpreted,
                "failure": verdict.failure,
                "repeat": verdict.failure.as_ref().map(|_| (self.repeat_command)(result)),
            })
        };
        let skipped = |Skipped { kernel, name, problem, reason, .. }: &Skipped| {
            let (op, format, activations) = (problem.op(), problem.format.name(), problem.activations);
            json!({ "kernel": kernel, "op": op, "format": format, "activations": activations, "case": name, "reason": reason })
        };
        let left_out = self.verification.skipped.iter().filter(|case| case.reason == Skipped::UNSUPPORTED_SHAPE);
        let kernel = |about: &About| json!({ "name": about.name, "adapter": about.adapter });
        let error =
            |KernelError { kernel, error }: &KernelError| json!({ "kernel": kernel, "message": error.to_string() });
        let failed = |(kernel, reason): &(String, String)| json!({ "kernel": kernel, "reason": reason });
        let draft = |it: &Drafted| json!({ "shader": it.shader.to_string_lossy(), "manifest": it.manifest.to_string_lossy(), "outcome": it.outcome, "notes": it.notes });
        let first = self.verification.kernels.first();
        crate::report::json(json!({
            "passed": self.verification.passed(),
            "verdict": self.verdict(),
            "errors": self.verification.errors.iter().map(error).collect::<Vec<_>>(),
            "failed_kernels": self.verification.failed_kernels.iter().map(failed).collect::<Vec<_>>(),
            "caveats": self.verification.caveats(),
            "adapter": first.map(|about| &about.adapter),
            "kernel": first.map(|about| &about.name),
            "kernels": self.verification.kernels.iter().map(kernel).collect::<Vec<_>>(),
            "drafts": Vec::from_iter(self.drafts.iter().map(draft)),
            "seed": self.seed,
            "forward": self.verification.forward,
            "left_out": left_out.map(Skipped::id).collect::<Vec<_>>(),
            "skipped": self.verification.skipped.iter().map(skipped).collect::<Vec<_>>(),
            "cases": self.verification.results.iter().map(case).collect::<Vec<_>>(),
        }))
    }
}
