//! Whether a run's figures can be believed: were the results right, the times steady, and the card as fast at the end?

use serde::Serialize;

use super::sheet::with_commas;
use crate::base::text::{distinct, plural, printable};
use crate::bench::{NOISY_PERCENT, Run};

#[derive(Serialize)]
pub struct Finding {
    pub text: String,
    grade: Grade,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Good,
    Doubtful,
    Bad,
    Neutral,
}

/// With up to so many of each run's caveats.
pub fn findings(runs: &[Run], most_caveats: usize) -> Vec<Finding> {
    let mut all = Vec::new();
    for run in runs {
        let whose = if runs.len() > 1 { format!("{}: ", run.label) } else { String::new() };
        let own = [correctness(run), pace(run), noise(run), sensors(run)].into_iter().flatten();
        let own = own
            .chain(run.caveats.iter().take(most_caveats).map(|caveat| (Grade::Doubtful, format!("Note: {caveat}."))));
        all.extend(own.map(|(grade, text)| Finding { text: printable((whose.clone() + &text).as_bytes()), grade }));
    }
    all
}

fn correctness(run: &Run) -> Option<(Grade, String)> {
    let ours = run.measured.iter().filter(|speed| speed.key().is_ours());
    let (cases, models) = (run.results.len(), distinct(ours.map(|speed| &speed.model)).len());
    let counts = [(models, "model"), (cases, "kernel case")].into_iter().filter(|(count, _)| *count > 0);
    let right = Vec::from_iter(counts.map(|(count, noun)| plural(count, noun))).join(" and ");
    match run.rejected.len() {
        0 if right.is_empty() || run.is_cpu() && models == 0 => None,
        0 if run.is_cpu() => Some((Grade::Good, format!("Every result was right: {right}, checked against floats."))),
        0 => Some((Grade::Good, format!("Every result was right on this driver: {right}, checked against the CPU."))),
        wrong => Some((Grade::Bad, format!("{wrong} of {} checks gave wrong results.", wrong + cases + models))),
    }
}

fn pace(run: &Run) -> Option<(Grade, String)> {
    let device = if run.is_cpu() { "CPU" } else { "card" };
    run.slowed_percent.map(|percent| match percent {
        ..=0.0 => (Grade::Good, format!("The {device} did not slow during the run.")),
        _ => (
            Grade::Doubtful,
            format!("The {device} slowed during the run: the same work came to take {percent:.0}% longer."),
        ),
    })
}

fn noise(run: &Run) -> Option<(Grade, String)> {
    let results = run.flattened().results;
    let noisy = results.iter().filter(|result| result.is_noisy()).count();
    let text = format!(
        "{noisy} of {} varied by over {NOISY_PERCENT}%. The tables mark those as noisy, and no summary has them.",
        plural(results.len(), "figure")
    );
    (noisy > 0).then_some((Grade::Doubtful, text))
}

fn sensors(run: &Run) -> Option<(Grade, String)> {
    let usages = || run.measured.iter().map(|speed| speed.usage);
    let clocks = || usages().filter_map(|usage| usage.clock_mhz);
    let whole = |value: f64| with_commas(format!("{value:.0}"));
    let parts = [
        usages().filter_map(|usage| usage.watts).reduce(f64::max).map(|watts| format!("up to {} W", whole(watts))),
        usages().filter_map(|usage| usage.celsius).reduce(f64::max).map(|most| format!("up to {} °C", whole(most))),
        clocks()
            .reduce(f64::min)
            .zip(clocks().reduce(f64::max))
            .map(|(least, most)| format!("a clock of {} MHz", distinct([least, most].map(whole)).join(" to "))),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    (!parts.is_empty()).then(|| (Grade::Neutral, format!("While it ran the models: {}.", parts.join(", "))))
}
