//! The tables that the terminal, Markdown and HTML forms all show.

use crate::bench::Labelled;
use crate::bench::{Key, Measurement};
use crate::text::printable;

/// All of its text is printable. A heading that starts with `>` aligns its column right.
pub struct Sheet {
    pub title: String,
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

type Column = (&'static str, fn(&Key) -> String);

impl Sheet {
    pub fn for_each_op(runs: &[Labelled]) -> Vec<Self> {
        let keys = distinct(runs.iter().flat_map(|labelled| &labelled.run.results).map(|result| &result.key));
        let of_op =
            |op: &String| Self::new(runs, &keys.iter().copied().filter(|key| key.op == *op).collect::<Vec<_>>());
        distinct(keys.iter().map(|key| &key.op)).into_iter().map(of_op).collect()
    }

    fn new(runs: &[Labelled], keys: &[&Key]) -> Self {
        let is_scores = keys[0].op == "scores";
        let columns: [(Column, bool); 5] = [
            (("format", |key| key.format.clone()), true),
            (("kernel", |key| key.kernel.clone()), keys.iter().any(|key| key.kernel != "qtool")),
            ((if is_scores { ">keys x size" } else { ">rows x cols" }, Key::shape), true),
            (
                (if is_scores { ">heads" } else { ">tokens" }, |key| key.tokens.to_string()),
                keys.iter().any(|key| key.tokens != 1),
            ),
            (("activations", |key| key.activations.clone()), keys.iter().any(|key| key.activations != "f32")),
        ];
        let columns: Vec<_> = columns.into_iter().filter_map(|(column, shown)| shown.then_some(column)).collect();

        let mut headings: Vec<String> = columns.iter().map(|(heading, _)| (*heading).into()).collect();
        match runs {
            [only] if only.run.is_cpu() => headings.extend([">µs", ">±%", ">GB/s", ">M weights/s"].map(String::from)),
            [_] => headings.extend([">µs", ">±%", ">GB/s", ">of ceiling"].map(String::from)),
            _ => {
                headings.extend(runs.iter().map(|labelled| format!(">{}, GB/s", labelled.label)));
                headings.extend(runs[1..].iter().map(|labelled| format!(">{} / {}", labelled.label, runs[0].label)));
            }
        }
        let row = |key: &&Key| clean(columns.iter().map(|(_, cell)| cell(key)).chain(figures(runs, key)));
        Self {
            title: printable(keys[0].op.as_bytes()),
            headings: clean(headings),
            rows: keys.iter().map(row).collect(),
        }
    }
}

fn clean(cells: impl IntoIterator<Item = String>) -> Vec<String> {
    cells.into_iter().map(|cell| printable(cell.as_bytes())).collect()
}

fn figures(runs: &[Labelled], key: &Key) -> Vec<String> {
    let results: Vec<_> = runs.iter().map(|labelled| labelled.run.find(key)).collect();
    if let [Some(result)] = results[..] {
        let last = result
            .ceiling_percent
            .map_or_else(|| figure(million_weights_per_second(result)), |share| format!("{share:.0}%"));
        return vec![figure(result.median_us), format!("{:.1}", result.spread_percent), figure(result.gb_s), last];
    }
    let speeds = results.iter().map(|result| result.map(|result| figure(result.gb_s)));
    let ratios = results[1..].iter().map(|result| {
        let (first, other) = (results[0]?, (*result)?);
        let ratio = first.median_us / other.median_us;
        Some(format!("{ratio:.2} ± {:.2}", ratio * first.spread_percent.hypot(other.spread_percent) / 100.0))
    });
    speeds.chain(ratios).map(|cell| cell.unwrap_or_else(|| "-".into())).collect()
}

pub fn million_weights_per_second(result: &Measurement) -> f64 {
    result.key.rows as f64 * result.key.cols as f64 / result.median_us
}

/// Three significant digits or more.
pub fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

/// Each item once, in the order in which they first come.
pub fn distinct<T: Eq + std::hash::Hash + Clone>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = std::collections::HashSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}
