//! The tables that the terminal, Markdown and HTML forms all show.

use crate::base::text::{distinct, printable};
use crate::bench::{Key, Measurement, Run, is_noisy};

/// All of its text is printable. A heading that starts with `>` aligns its column right.
pub struct Sheet {
    pub title: String,
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

type Column = (&'static str, fn(&Key) -> String);

impl Sheet {
    pub fn of(title: &str, headings: Vec<String>, rows: Vec<Vec<String>>) -> Self {
        Self {
            title: printable(title.as_bytes()),
            headings: clean(headings),
            rows: rows.into_iter().map(clean).collect(),
        }
    }

    pub fn for_each_op(runs: &[Run]) -> Vec<Self> {
        let keys = distinct(runs.iter().flat_map(|run| &run.results).map(|result| &result.key));
        let of_op =
            |op: &String| Self::new(runs, &keys.iter().copied().filter(|key| key.op == *op).collect::<Vec<_>>());
        distinct(keys.iter().map(|key| &key.op)).into_iter().map(of_op).collect()
    }

    fn new(runs: &[Run], keys: &[&Key]) -> Self {
        // In one run, each of ggml's back ends has columns beside the other kernels, and rows only where it is alone.
        let peers = distinct(keys.iter().filter(|key| runs.len() == 1 && key.is_ggml()).map(|key| &key.kernel));
        let has_row = |(index, key): &(usize, &&Key)| {
            let stands_for_it =
                |(at, other): (usize, &&Key)| other.is_same_problem(key) && (!other.is_ggml() || at < *index);
            !peers.contains(&&key.kernel) || !keys.iter().enumerate().any(stands_for_it)
        };
        let keys: Vec<_> = keys.iter().enumerate().filter(has_row).map(|(_, key)| *key).collect();
        let (is_scores, in_flops) = (keys[0].op == "scores", keys[0].op == "matmul");
        let unit = if in_flops { "TFLOP/s" } else { "GB/s" };
        let columns: [(Column, bool); 6] = [
            (("format", |key| key.format.clone()), true),
            (("kernel", |key| key.kernel.clone()), keys.iter().any(|key| key.kernel != "qtool")),
            ((if is_scores || keys[0].op == "attention" { ">keys x size" } else { ">rows x cols" }, Key::shape), true),
            (("of", |key| key.detail.clone()), keys.iter().any(|key| !key.detail.is_empty())),
            (
                (if is_scores { ">heads" } else { ">tokens" }, |key| key.tokens.to_string()),
                keys.iter().any(|key| key.tokens != 1),
            ),
            (("activations", |key| key.activations.clone()), keys.iter().any(|key| key.activations != "f32")),
        ];
        let columns: Vec<_> = columns.into_iter().filter_map(|(column, shown)| shown.then_some(column)).collect();

        let mut headings: Vec<String> = columns.iter().map(|(heading, _)| (*heading).into()).collect();
        match runs {
            [only] if only.is_cpu() => headings.extend([">µs", ">±%", ">GB/s", ">M weights/s"].map(String::from)),
            [_] => {
                let ceiling = || (!in_flops).then(|| ">of ceiling".to_owned());
                headings.extend([">µs".into(), ">±%".into(), format!(">{unit}")].into_iter().chain(ceiling()));
                for peer in &peers {
                    headings.extend([format!(">{peer}")].into_iter().chain(ceiling()).chain([">ratio".into()]));
                }
            }
            _ => {
                headings.extend(runs.iter().map(|run| format!(">{}, {unit}", run.label)));
                let whose = |run: &Run| if runs.len() > 2 { format!(", {}", run.label) } else { String::new() };
                headings.extend(runs[1..].iter().map(|run| format!(">ratio{}", whose(run))));
            }
        }
        let row = |key: &&Key| {
            let figures =
                if let [only] = runs { beside_peers(only, key, &peers, in_flops) } else { across_runs(runs, key) };
            columns.iter().map(|(_, cell)| cell(key)).chain(figures).collect()
        };
        Self::of(&keys[0].op, headings, keys.iter().map(row).collect())
    }
}

fn clean(cells: impl IntoIterator<Item = String>) -> Vec<String> {
    cells.into_iter().map(|cell| printable(cell.as_bytes())).collect()
}

fn speed(result: &Measurement) -> String {
    figure(result.tflop_s.unwrap_or(result.gb_s))
}

/// For a column that has no spread beside it.
fn marked_speed(result: &Measurement) -> String {
    mark(result.spread_percent).to_owned() + &speed(result)
}

pub fn spread(percent: f64) -> String {
    format!("{}{percent:.1}", mark(percent))
}

fn mark(spread_percent: f64) -> &'static str {
    if is_noisy(spread_percent) { "noisy: " } else { "" }
}

fn beside_peers(run: &Run, key: &Key, peers: &[&String], in_flops: bool) -> Vec<String> {
    let Some(own) = run.find(key) else { return Vec::new() };
    let share = |result: &Measurement| match run.is_cpu() {
        true => Some(figure(million_weights_per_second(result))),
        false => result.ceiling_percent.map(|share| format!("{share:.0}%")),
    };
    let mut cells = vec![Some(figure(own.median_us)), Some(spread(own.spread_percent)), Some(speed(own))];
    cells.extend((!in_flops).then(|| share(own)));
    for peer in peers {
        let theirs = run.results.iter().find(|result| result.key.kernel == **peer && result.key.is_same_problem(key));
        cells.push(theirs.map(marked_speed));
        cells.extend((!in_flops).then(|| theirs.and_then(share)));
        let steady = theirs.filter(|theirs| !theirs.is_noisy() && !own.is_noisy());
        cells.push(steady.map(|theirs| format!("{:.2}", theirs.median_us / own.median_us)));
    }
    cells.into_iter().map(|cell| cell.unwrap_or_else(|| "-".into())).collect()
}

fn across_runs(runs: &[Run], key: &Key) -> Vec<String> {
    let results: Vec<_> = runs.iter().map(|run| run.find(key)).collect();
    let speeds = results.iter().map(|result| result.map(marked_speed));
    let ratios = runs[1..].iter().map(|run| {
        let first = results[0].filter(|first| !first.is_noisy())?;
        let other = run.counterpart(&runs[0], first).filter(|other| !other.is_noisy())?;
        let ratio = first.median_us / other.median_us;
        Some(format!("{ratio:.2} ± {:.2}", ratio * first.spread_percent.hypot(other.spread_percent) / 100.0))
    });
    speeds.chain(ratios).map(|cell| cell.unwrap_or_else(|| "-".into())).collect()
}

pub fn million_weights_per_second(result: &Measurement) -> f64 {
    result.key.rows as f64 * result.key.cols as f64 / result.median_us
}

/// In percent, or nothing.
pub fn share_of(ceiling_gb_s: Option<f64>, result: &Measurement) -> String {
    ceiling_gb_s.map(|ceiling| format!("{:.0}%", 100.0 * result.gb_s / ceiling)).unwrap_or_default()
}

/// Three significant digits or more.
pub fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

/// A number that is not negative, with its thousands set apart.
pub fn with_commas(mut number: String) -> String {
    let digits = number.find('.').unwrap_or(number.len());
    (1..digits).rev().filter(|at| (digits - at).is_multiple_of(3)).for_each(|at| number.insert(at, ','));
    number
}
