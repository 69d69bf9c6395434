//! A model on one page: where its bytes go, and a map of its layers.

use std::collections::BTreeMap;

use super::InspectReport;
use crate::arch::roles::{LAYER_ORDER, layer_of, within_layer};
use crate::inspect::summary::{Share, gguf_name};
use crate::model::Entry;
use crate::report::page::{self, escape};
use crate::report::table::relative_error;
use crate::text::{printable, size};

const STYLE: &str = "
.share { display: grid; grid-template-columns: auto 1fr auto auto; gap: 4px 12px; align-items: center; margin-top: 10px; font-size: 14px; }
.share i { display: block; height: 12px; min-width: 1px; border-radius: 2px; background: var(--series); }
.share small { color: var(--soft); text-align: right; }
.map { margin: 16px 0; overflow-x: auto; }
.map table { border-collapse: separate; border-spacing: 2px; font-size: 13px; }
.map th, .map td { border: 0; padding: 2px 8px; text-align: center; }
.map td[style] { border-radius: 3px; background: color-mix(in srgb, #e8590c var(--heat), var(--page)); }
.map td small { margin-left: 8px; font-size: 12px; opacity: 0.8; }
";

pub fn page(report: &InspectReport<'_>, file: &str) -> String {
    let summary = &report.found.summary;
    let mut facts = report.facts();
    if let Some(comparison) = &report.found.comparison {
        facts.push(("Relative RMSE", relative_error(comparison.overall_rel_rmse)));
    }
    facts.extend(report.divergence_facts());
    let mut body = format!(
        "<main>\n{}{}</main>\n",
        shares("Size by type", &summary.by_type, 0),
        shares("Size by role", &summary.by_role, 2)
    );
    body += &map(report);
    for (title, lines) in
        [("Problems", report.found.problems.clone()), ("Differences from the original", report.differences())]
    {
        let rows: Vec<_> = lines.into_iter().map(|line| vec![line]).collect();
        body.extend((!rows.is_empty()).then(|| page::table(title, &[""], &rows)));
    }
    page::page(file, &facts, STYLE, &body, "Made by <code>qtool inspect</code>.")
}

fn shares(title: &str, shares: &[Share], colour: usize) -> String {
    let largest = shares.iter().map(|share| share.bytes).max().unwrap_or(0).max(1) as f64;
    let row = |share: &Share| {
        let (name, width) = (escape(&share.name), 100.0 * share.bytes as f64 / largest);
        let (bytes, bits) = (size(share.bytes), share.bits_per_weight());
        format!(
            r#"<span>{name}</span><i style="width: {width:.1}%"></i><small>{bytes}</small><small>{bits:.2} bits</small>"#
        )
    };
    let rows: String = shares.iter().map(row).collect();
    format!(
        "<figure class=\"s{colour}\"><figcaption><b>{title}</b></figcaption><div class=\"share\">{rows}</div></figure>\n"
    )
}

/// The matrices, a layer to a row. Colour shows the error or, with nothing to compare with, how few bits a type has.
fn map(report: &InspectReport<'_>) -> String {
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
        match layer_of(&name).filter(|_| kinds.contains(&part)) {
            Some(layer) => drop(layers.entry(layer).or_default().insert((rank, part), entry)),
            None => outside.push(entry),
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
        let figure = error(entry).map(|error| format!("<small>{}</small>", relative_error(error))).unwrap_or_default();
        let (name, kind) = (escape(&printable(&entry.name)), escape(&entry.type_name));
        format!(r#"<td style="--heat: {:.0}%" title="{name}, {}">{kind}{figure}</td>"#, 70.0 * heat, size(entry.bytes))
    };

    let parts: std::collections::BTreeSet<_> = layers.values().flat_map(BTreeMap::keys).collect();
    let mut rows: Vec<_> =
        outside.iter().map(|entry| format!("<th>{}</th>{}", escape(&printable(&entry.name)), cell(entry))).collect();
    rows.push(
        parts.iter().fold("<th>layer</th>".to_owned(), |row, (_, part)| row + &format!("<th>{}</th>", escape(part))),
    );
    for (layer, entries) in &layers {
        let cells: String =
            parts.iter().map(|part| entries.get(part).map_or("<td></td>".into(), |entry| cell(entry))).collect();
        rows.push(format!("<th>{layer}</th>{cells}"));
    }
    let note = match &report.found.comparison {
        Some(comparison) if comparison.is_weighted => {
            "Type and relative RMSE, weighted by importance. Stronger is worse."
        }
        Some(_) => "Type and relative RMSE. Stronger is worse.",
        None => "Stronger has fewer bits.",
    };
    let rows: String = rows.iter().map(|row| format!("<tr>{row}</tr>\n")).collect();
    format!(
        "<figure class=\"map\"><figcaption><b>Matrices by layer and role</b>{note}</figcaption><table>\n{rows}</table></figure>\n"
    )
}
