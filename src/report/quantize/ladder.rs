//! The outputs of one run, side by side.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{QuantizeReport, state_name};
use crate::base::text::{distinct, listing, plural, printable_path, size};
use crate::format::measure::SquaredError;
use crate::report::table::{Table, relative_error};

pub fn table(reports: &[QuantizeReport<'_>]) -> String {
    let has_run = reports[0].losses.is_some();
    let headings = ["file", ">size", ">bits/weight", "loads in", "", ">rel. RMSE"];
    let mut table = Table::new(&headings[..5 + usize::from(has_run)], reports[0].colour);
    for report in reports {
        let (plan, mut error) = (report.plan, SquaredError::default());
        report.losses.into_iter().flatten().flatten().for_each(|loss| error += loss.error);
        let is_kept = report.files.iter().all(|(_, state)| state_name(state) == "kept");
        let notes = [
            plan.files[0].is_shard().then(|| plural(plan.files.len(), "shard")),
            report.is_equalized.then(|| "equalized".into()),
            report.is_probed.then(|| "probed".into()),
            is_kept.then(|| "kept".into()),
        ];
        let cells = [
            printable_path(&report.files[0].0),
            size(plan.output_bytes()),
            format!("{:.2}", plan.bits_per_weight()),
            plan.loads_in().into(),
            Vec::from_iter(notes.into_iter().flatten()).join(", "),
        ];
        table.row(cells.into_iter().chain((has_run && !is_kept).then(|| relative_error(error.rel_rmse()))));
    }
    table.render()
}

pub fn closing_line(reports: &[QuantizeReport<'_>], elapsed: Duration) -> String {
    let files = reports.iter().flat_map(|report| report.files.iter().zip(&report.plan.files));
    let sizes =
        Vec::from_iter(files.filter(|((_, state), _)| state_name(state) == "written").map(|(_, file)| file.bytes));
    format!("Wrote {} ({}) in {:.2} s\n", plural(sizes.len(), "file"), size(sizes.iter().sum()), elapsed.as_secs_f64())
}

/// A sentence for each length of row that some outputs' blocks do not fit.
pub fn fallbacks(reports: &[QuantizeReport<'_>]) -> Vec<String> {
    let mut by_length = BTreeMap::<_, (BTreeSet<_>, BTreeMap<_, _>, Vec<_>)>::new();
    for (output, QuantizeReport { plan, .. }) in reports.iter().enumerate() {
        for tensor in &plan.tensors {
            let Some(wanted) = tensor.fell_back_from() else { continue };
            let (outputs, tensors, kinds) = by_length.entry(tensor.source.row_length()).or_default();
            outputs.insert(output);
            tensors.insert(&tensor.name, tensor.source.weights());
            kinds.push((wanted.name(), tensor.to.name()));
        }
    }
    let plan = reports[0].plan;
    let describe = |(length, (outputs, tensors, kinds)): (u64, (BTreeSet<_>, BTreeMap<_, u64>, Vec<_>))| {
        let weights: u64 = tensors.values().sum();
        format!(
            "rows of {length} do not fit every block, so {} ({:.1}% of the weights) have a fallback in {}: {}",
            plural(tensors.len(), "tensor"),
            100.0 * weights as f64 / plan.weights().max(1) as f64,
            plural(outputs.len(), "output"),
            listing(distinct(kinds).iter().map(|(wanted, to)| format!("{wanted} to {to}")), 8),
        )
    };
    by_length.into_iter().map(describe).collect()
}
