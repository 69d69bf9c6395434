//! The results of `qtool verify`, for people, scripts and CI systems.

mod failure;
mod grid;
mod json;
mod junit;

use std::fmt::Write;
use std::path::Path;

use comfy_table::Cell;
pub use failure::explain;
use grid::{Grid, grid};
use serde_json::json;

use super::markdown;
use super::table::Table;
use crate::base::text::{distinct, listing, plural, printable, printable_path};
use crate::output::sealed;
use crate::runner::{About, Origin};
use crate::verify::{CaseResult, DraftOutcome, Drafted, Failure, KernelError, Verification};

/// One bug fails many cases; the rest of the failures are in the JSON and JUnit reports.
const MOST_FAILURES_SHOWN: usize = 5;

pub struct VerifyReport<'a> {
    pub verification: &'a Verification,
    pub seed: u64,
    pub drafts: &'a [Drafted],
    /// The command that runs one case again.
    pub repeat_command: &'a dyn Fn(&CaseResult) -> String,
}

/// Where a kernel is about to run.
pub fn adapter(about: &About) -> String {
    format!("Adapter: {}\n\n", about.adapter.describe())
}

pub fn drafts(all: &[Drafted]) -> String {
    let describe = |Drafted { shader, manifest, outcome, notes }: &Drafted| {
        let (shader, manifest) = (printable_path(shader), printable_path(manifest));
        let heading = match outcome {
            DraftOutcome::Works => format!("Wrote {manifest}"),
            DraftOutcome::Unsolved => format!("Wrote {manifest}, which DOES NOT WORK yet"),
            DraftOutcome::Kept => format!("{manifest} already exists, and is left as it is"),
            DraftOutcome::NotWritten => format!("No manifest for {shader}"),
        };
        let mark = if *outcome == DraftOutcome::NotWritten { "" } else { "CHECK " };
        let lines =
            notes.iter().flat_map(|note| note.lines()).map(|line| format!("  {mark}{}\n", printable(line.as_bytes())));
        format!("{heading}\n{}", String::from_iter(lines))
    };
    String::from_iter(all.iter().map(describe)) + "\n"
}

pub fn exported(folder: &Path, names: &[String], as_json: bool) -> String {
    let folder = folder.display().to_string();
    if as_json {
        return super::json(json!({ "folder": folder, "cases": names }));
    }
    let next = shell_words::join(["qtool", "verify", "--check-outputs", &folder]);
    printable(format!("Wrote {}. Add an output.bin to each, and run: {next}", plural(names.len(), "case")).as_bytes())
        + "\n"
}

impl VerifyReport<'_> {
    pub fn text(&self, colour: bool) -> String {
        let render = |(title, (headings, rows)): (Option<&About>, Grid)| {
            let mut table = Table::new(&headings, colour);
            rows.into_iter().for_each(|row| table.row(row));
            let name =
                title.filter(|_| self.has_several_kernels()).map(|kernel| printable(kernel.name.as_bytes()) + "\n");
            name.unwrap_or_default() + &table.render()
        };
        let tables = Vec::from_iter(self.grids().into_iter().map(render)).join("\n");
        let gaps: String = self.gaps().iter().map(|line| format!("{line}\n")).collect();
        let parts = [tables, self.forward_line(), gaps, self.failures(), self.verdict() + "\n"];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
    }

    pub fn markdown(&self) -> String {
        let mut text = format!("# {}\n", markdown::escape(&self.verdict()));
        for (kernel, (headings, rows)) in self.grids() {
            let rows = Vec::from_iter(rows.iter().map(|row| row.iter().map(Cell::content).collect()));
            let (name, first) = (kernel.map_or("Kernels", |kernel| &kernel.name), &self.verification.results[0].kernel);
            let title = markdown::escape(&format!("{name} on {}", kernel.unwrap_or(first).adapter.describe()));
            let _ = write!(text, "\n## {title}\n\n{}", markdown::table(&headings, &rows));
        }
        let (forward, failures) = (self.forward_line(), self.failures());
        if !forward.is_empty() {
            let _ = write!(text, "\n{forward}");
        }
        if !failures.is_empty() {
            // Indented, it is a block of plain text, which nothing in it can end.
            text += "\n## Failures\n\n";
            text.extend(failures.lines().map(|line| format!("    {line}").trim_end().to_owned() + "\n"));
        }
        let gaps = String::from_iter(self.gaps().iter().map(|line| format!("- {}\n", markdown::escape(line))));
        if !gaps.is_empty() {
            let _ = write!(text, "\n## Not shown\n\n{gaps}");
        }
        sealed(&text)
    }

    /// One line, which counts whatever was not shown.
    fn verdict(&self) -> String {
        let found = self.verification;
        let (failures, cases) =
            (found.failures(), plural(found.results.len() + found.forward.len() + found.failed_kernels.len(), "case"));
        let count = |has_it: fn(&CaseResult) -> bool| found.results.iter().filter(|result| has_it(result)).count();
        let gaps = [
            (found.skipped.len(), "skipped"),
            (found.expected_failures().count(), "failed as expected"),
            (count(|result| result.is_cut), "cut down"),
            (count(|result| result.is_loosened), "with a wider tolerance"),
            (count(|result| result.verdict.is_interpreted), "by the interpreter alone"),
        ];
        let mut gaps = Vec::from_iter(
            gaps.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")),
        );
        if !found.remarks.is_empty() {
            gaps.push(plural(found.remarks.len(), "other caveat"));
        }
        let gaps = if gaps.is_empty() { String::new() } else { format!(" ({})", gaps.join(", ")) };
        match failures {
            _ if !found.errors.is_empty() => {
                format!("Not finished: {}; {failures} of {cases} failed{gaps}.", plural(found.errors.len(), "error"))
            }
            0 if found.passed() => format!("Passed: {cases}{gaps}."),
            0 => format!("Failed by --fail-on-skip: {cases} passed{gaps}."),
            1..=MOST_FAILURES_SHOWN => format!("Failed: {failures} of {cases}{gaps}."),
            _ => format!("Failed: {failures} of {cases}{gaps}; --json and --junit have them all."),
        }
    }

    /// One for each kernel. A folder of manifests on one adapter has one for them all, which is of no kernel.
    fn grids(&self) -> Vec<(Option<&About>, Grid)> {
        let all = &self.verification.results[..];
        let by_kernel = Vec::from_iter(all.chunk_by(|a, b| a.kernel.name == b.kernel.name));
        let is_alike = |it: &CaseResult| {
            matches!(it.kernel.origin, Origin::Manifest(_)) && it.kernel.adapter == all[0].kernel.adapter
        };
        if by_kernel.len() > 1 && all.iter().all(is_alike) {
            return vec![(None, grid(all, true))];
        }
        by_kernel.into_iter().map(|results| (Some(&results[0].kernel), grid(results, false))).collect()
    }

    fn has_several_kernels(&self) -> bool {
        let Verification { kernels, errors, .. } = self.verification;
        let is_unopened = |name: &String| kernels.iter().all(|about| about.name != *name);
        kernels.len() > 1 || errors.iter().any(|error| error.kernel.as_ref().is_some_and(is_unopened))
    }

    /// `text`, after the kernel's name if there are several.
    fn of_kernel(&self, kernel: &str, text: &str) -> String {
        printable(if self.has_several_kernels() { format!("{kernel}: {text}") } else { text.into() }.as_bytes())
    }

    fn forward_line(&self) -> String {
        let results = &self.verification.forward;
        if results.is_empty() {
            return String::new();
        }
        let kernels = plural(distinct(results.iter().map(|result| result.kernel)).len(), "kernel");
        let passed = results.iter().filter(|result| result.passed).count();
        format!("Forward pass: {passed} of {} ok, for {kernels}\n", plural(results.len(), "case"))
    }

    /// A line for each reason for which cases were skipped or failed as expected, and one for each caveat.
    fn gaps(&self) -> Vec<String> {
        let found = self.verification;
        let skipped = found.skipped.iter().map(|case| (("skipped", &*case.reason), (&case.kernel, case.name.clone())));
        let expected = found.expected_failures().map(|(result, reason)| {
            (
                ("failed as expected", reason),
                (&result.kernel.name, format!("{} {}", result.problem.label(), result.name)),
            )
        });
        let all: Vec<_> = skipped.chain(expected).collect();
        let line = |group @ (what, reason): (&str, &str)| {
            let (kernels, names): (Vec<_>, Vec<_>) =
                all.iter().filter(|(of, _)| *of == group).map(|(_, case)| case.clone()).unzip();
            let kernels = match &distinct(kernels)[..] {
                few @ ([_] | [_, _]) => listing(few, 2),
                many => plural(many.len(), "kernel"),
            };
            self.of_kernel(
                &kernels,
                &format!("{} {what}: {reason} ({})", plural(names.len(), "case"), listing(distinct(names), 3)),
            )
        };
        let caveats = found.caveats().into_iter().map(|caveat| printable(caveat.as_bytes()));
        distinct(all.iter().map(|(group, _)| *group)).into_iter().map(line).chain(caveats).collect()
    }

    /// A paragraph for each of the first failures, and for each error.
    fn failures(&self) -> String {
        let found = self.verification;
        // Those that say most come first, and one for each op and format before any has two.
        let mut failures = Vec::from_iter(found.results.iter().filter_map(|result| Some((result, result.failure()?))));
        failures.sort_by_key(|(_, failure)| std::cmp::Reverse(failure.patterns.len()));
        let mut seen = std::collections::HashSet::new();
        failures.sort_by_cached_key(|(result, _)| !seen.insert((&result.kernel.name, result.problem.label())));

        let mut paragraphs = Vec::new();
        for (result, failure) in failures.iter().take(MOST_FAILURES_SHOWN) {
            let case =
                self.of_kernel(&result.kernel.name, &format!("{}, case {}", result.problem.label(), result.name));
            paragraphs.push(format!("FAILED {case}\n{}", self.explain(result, failure)));
        }
        for result in found.forward.iter().filter(|result| !result.passed) {
            paragraphs.push(format!(
                "FAILED {}, case {}\n  fault:   {}\n",
                result.kernel,
                result.case,
                failure::forward_fault(result)
            ));
        }
        paragraphs.extend(
            found.failed_kernels.iter().map(|(kernel, reason)| format!("FAILED {kernel}\n  fault:   {reason}\n")),
        );
        for KernelError { kernel, error } in &found.errors {
            let first_line =
                printable(error.to_string().lines().next().unwrap_or_default().trim_end_matches(':').as_bytes());
            paragraphs.push(format!("ERROR in {}: {first_line}\n", kernel.as_deref().unwrap_or("the run")));
        }
        paragraphs.join("\n")
    }

    fn explain(&self, result: &CaseResult, failure: &Failure) -> String {
        let repeat = printable((self.repeat_command)(result).as_bytes());
        format!(
            "  shape:   {}\n{}  repeat:  {repeat}\n",
            result.problem.describe_shape(),
            explain(result.problem.op(), failure)
        )
    }
}
