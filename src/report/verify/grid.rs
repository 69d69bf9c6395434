//! The table of results, with a row for each format of a kernel and a column for each op.

use comfy_table::{Cell, Color};

use crate::base::text::printable;
use crate::verify::CaseResult;

/// The headings, and the rows.
pub type Grid = (Vec<String>, Vec<Vec<Cell>>);

pub fn grid(all: &[CaseResult], names_kernels: bool) -> Grid {
    let kind_of = |result: &CaseResult| (result.problem.op(), result.problem.activations);
    let mut kinds: Vec<_> = all.iter().map(kind_of).collect();
    kinds.sort_unstable();
    kinds.dedup();
    let headings = kinds.iter().map(|(op, activations)| format!(">{}", op.label(*activations)));
    let headings: Vec<_> = names_kernels
        .then(|| "kernel".into())
        .into_iter()
        .chain(["format".into()])
        .chain(headings)
        .chain([">tolerance used".into()])
        .collect();

    let mut rows = Vec::new();
    for results in all.chunk_by(|a, b| (&a.kernel.name, a.problem.format) == (&b.kernel.name, b.problem.format)) {
        let cell = |kind: &_| {
            let cases = || results.iter().filter(|result| kind_of(result) == *kind);
            let expected = cases().filter(|result| result.verdict.failure.is_some()).count();
            match (cases().count(), cases().filter(|result| result.failure().is_some()).count()) {
                (0, _) => Cell::new("-"),
                (all, 0) if expected > 0 => {
                    Cell::new(format!("{expected} of {all} fail as expected")).fg(Color::Yellow)
                }
                (all, 0) => Cell::new(format!("{all} ok")).fg(Color::Green),
                (all, failed) => Cell::new(format!("{failed} of {all} FAIL")).fg(Color::Red),
            }
        };
        let shares = results
            .iter()
            .filter(|result| result.expected.is_none())
            .filter_map(|result| result.verdict.comparison.worst.map(|(_, share)| share));
        let used = match shares.fold(0.0, f64::max) {
            share @ ..10.0 => format!("{:.0}%", 100.0 * share),
            _ => "over 1000%".into(),
        };
        rows.push(
            names_kernels
                .then(|| Cell::new(printable(results[0].kernel.name.as_bytes())))
                .into_iter()
                .chain([Cell::new(results[0].problem.format)])
                .chain(kinds.iter().map(cell))
                .chain([Cell::new(used)])
                .collect(),
        );
    }
    (headings, rows)
}
