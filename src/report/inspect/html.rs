//! A model on one page: where its bytes go, and a map of its layers.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::InspectReport;
use crate::arch::roles::{LAYER_ORDER, layer_of, within_layer};
use crate::base::text::{printable, size};
use crate::inspect::summary::{Share, gguf_name};
use crate::model::Entry;
use crate::report::page::{self, PageTable};
use crate::report::table::relative_error;

pub fn page(report: &InspectReport<'_>, file: &str) -> String {
    let summary = &report.found.summary;
    let mut facts = report.facts();
    if let Some(comparison) = &report.found.comparison {
        facts.push(("Relative RMSE", relative_error(comparison.overall_rel_rmse)));
    }
    facts.extend(report.divergence_facts());
    let tables = [("Problems", report.found.problems.clone()), ("Differences from the original", report.differences())]
        .map(|(title, lines)| PageTable {
            title: title.into(),
            headings: vec![String::new()],
            rows: lines.into_iter().map(|line| vec![line]).collect(),
        });
    let (by_type, by_role) = (shares(&summary.by_type), shares(&summary.by_role));
    page::render(
        "inspect.html",
        json!({ "title": file, "facts": facts, "by_type": by_type, "by_role": by_role, "map": map(report), "tables": tables }),
    )
}

fn shares(shares: &[Share]) -> Vec<Value> {
    let largest = shares.iter().map(|share| share.bytes).max().unwrap_or(0).max(1) as f64;
    let row = |share: &Share| {
        let (width, bits) =
            (format!("{:.1}", 100.0 * share.bytes as f64 / largest), format!("{:.2}", share.bits_per_weight()));
        json!({ "name": share.name, "width": width, "size": size(share.bytes), "bits": bits })
    };
    shares.iter().map(row).collect()
}

/// The matrices, a layer to a row. Colour shows the error or, with nothing to compare with, how few bits a type has.
fn map(report: &InspectReport<'_>) -> Value {
    let (mut layers, mut outside) = (BTreeMap::<_, BTreeMap<_, _>>::new(), Vec::new());
    // Every layer has a cell for every kind, so further kinds get rows of their own.
    const MOST_COLUMNS: usize = 64;
    let mut kinds = std::collections::HashSet::new();
    for entry in report.found.entries.iter().filter(|entry| entry.is_matrix()) {
        let name = gguf_name(entry);
        let part = within_layer(&name).trim_end_matches(".weight").to_owned();
        let rank = LAYER_ORDER.iter().position(|usual| *usual == part).unwrap_or(LAYER_ORDER.len());
        if kinds.len() < MOST_COLUMNS {
            kinds.insert(part.clone());
        }
        match layer_of(&name) {
            Some(layer) if kinds.contains(&part) => drop(layers.entry(layer).or_default().insert((rank, part), entry)),
            _ => outside.push(entry),
        }
    }
    let error = |entry: &Entry| report.error(entry).map(|error| error.weighted_rel_rmse.unwrap_or(error.rel_rmse));
    let worst = report
        .found
        .entries
        .iter()
        .filter_map(&error)
        .filter(|error| error.is_finite())
        .fold(f64::MIN_POSITIVE, f64::max);
    let cell = |entry: &Entry| {
        let bits = 8.0 * entry.bytes as f64 / entry.weights().max(1.0);
        let heat = error(entry).map_or((9.0 - bits) / 7.0, |error| error / worst).clamp(0.03, 1.0);
        json!({
            "name": printable(&entry.name),
            "kind": entry.type_name,
            "size": size(entry.bytes),
            "error": error(entry).map(relative_error),
            "heat": format!("{:.0}", 70.0 * heat),
        })
    };

    let parts: std::collections::BTreeSet<_> = layers.values().flat_map(BTreeMap::keys).collect();
    let rows = layers.iter().map(|(layer, entries)| {
        (layer, Vec::from_iter(parts.iter().map(|part| entries.get(part).map(|entry| cell(entry)))))
    });
    let note = match &report.found.comparison {
        Some(comparison) if comparison.is_weighted => {
            "Type and relative RMSE, weighted by importance. Stronger is worse."
        }
        Some(_) => "Type and relative RMSE. Stronger is worse.",
        None => "Stronger has fewer bits.",
    };
    json!({
        "note": note,
        "outside": Vec::from_iter(outside.into_iter().map(cell)),
        "parts": Vec::from_iter(parts.iter().map(|(_, part)| part)),
        "layers": Vec::from_iter(rows),
    })
}
