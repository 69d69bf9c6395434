//! The tables that the terminal, Markdown and HTML forms all show.

use crate::base::text::{distinct, printable};
use crate::bench::{Key, Labelled, Measurement, Run};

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

    pub fn for_each_op(runs: &[Labelled]) -> Vec<Self> {
        let keys = distinct(runs.iter().flat_map(|labelled| &labelled.run.results).map(|result| &result.key));
        let of_op =
            |op: &String| Self::new(runs, &keys.iter().copied().filter(|key| key.op == *op).collect::<Vec<_>>());
        distinct(keys.iter().map(|key| &key.op)).into_iter().map(of_op).collect()
    }

    fn new(runs: &[Labelled], keys: &[&Key]) -> Self {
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
            [only] if only.run.is_cpu() => headings.extend([">µs", ">±%", ">GB/s", ">M weights/s"].map(String::from)),
            [_] => {
                let ceiling = || (!in_flops).then(|| ">of ceiling".to_owned());
                headings.extend([">µs".into(), ">±%".into(), format!(">{unit}")].into_iter().chain(ceiling()));
                for peer in &peers {
                    headings.extend([format!(">{peer}")].into_iter().chain(ceiling()).chain([">ratio".into()]));
                }
            }
            _ => {
                headings.extend(runs.iter().map(|labelled| format!(">{}, {unit}", labelled.label)));
                headings.extend(runs[1..].iter().map(|labelled| format!(">{} / {}", labelled.label, runs[0].label)));
            }
        }
        let row = |key: &&Key| {
            let figures =
                if let [only] = runs { beside_peers(&only.run, key, &peers, in_flops) } else { across_runs(runs, key) };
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

fn beside_peers(run: &Run, key: &Key, peers: &[&String], in_flops: bool) -> Vec<String> {
    let Some(own) = run.find(key) else { return Vec::new() };
    let share = |result: &Measurement| match run.is_cpu() {
        true => Some(figure(million_weights_per_second(result))),
        false => result.ceiling_percent.map(|share| format!("{share:.0}%")),
    };
    let speeds = |result: Option<&Measurement>| {
        [result.map(speed)].into_iter().chain((!in_flops).then(|| result.and_then(share)))
    };
    let mut cells = vec![Some(figure(own.median_us)), Some(format!("{:.1}", own.spread_percent))];
    cells.extend(speeds(Some(own)));
    for peer in peers {
        let theirs = run.results.iter().find(|result| result.key.kernel == **peer && result.key.is_same_problem(key));
        cells.extend(speeds(theirs).chain([theirs.map(|theirs| format!("{:.2}", theirs.median_us / own.median_us))]));
    }
    cells.into_iter().map(|cell| cell.unwrap_or_else(|| "-".into())).collect()
}

fn across_runs(runs: &[Labelled], key: &Key) -> Vec<String> {
    let results: Vec<_> = runs.iter().map(|labelled| labelled.run.find(key)).collect();
    let speeds = results.iter().map(|result| result.map(speed));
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
