//! Where and how a report's figures were measured. All of it is fit to print.

use super::sheet::{figure, with_commas};
use crate::base::text::{distinct, plural, printable, size};
use crate::bench::Run;

/// With more runs than this, a title only counts them.
const MOST_IN_TITLE: usize = 3;

pub fn title(runs: &[Run]) -> String {
    let labels = Vec::from_iter(runs.iter().map(|run| printable(run.label.as_bytes())));
    match &labels[..] {
        [only] if only.is_empty() => "Quantized kernels".into(),
        _ if labels.len() > MOST_IN_TITLE => format!("{} side by side", plural(labels.len(), "run")),
        _ => labels.join(" against "),
    }
}

/// For each run, what it takes to quote it.
pub fn bylines(runs: &[Run]) -> Vec<String> {
    let of_run = |run: &Run| {
        let (adapter, whose) = (&run.adapter, if runs.len() > 1 { format!("{}: ", run.label) } else { String::new() });
        let parts = [
            run.unfinished.as_ref().map(|_| "NOT FINISHED".into()),
            (!run.label.contains(&adapter.name)).then(|| adapter.name.clone()),
            adapter.is_software().then(|| "a software adapter".into()),
            adapter.memory_bytes.map(size),
            run.steady_ceiling().map(|gb_s| format!("memory read at {} GB/s", with_commas(figure(gb_s)))),
            Some(format!("{}, {}", adapter.backend, adapter.driver)),
            run.date.clone(),
            Some(format!("qtool {}", run.qtool_version)),
        ];
        printable((whose + &Vec::from_iter(parts.into_iter().flatten()).join(" · ")).as_bytes())
    };
    runs.iter().filter(|run| !run.adapter.name.is_empty()).map(of_run).collect()
}

/// Names and values.
pub fn facts(runs: &[Run]) -> Vec<(String, String)> {
    let in_one_line = |run: &Run| {
        let facts = of_run(run).into_iter().filter(|(name, _)| name != "Label").map(|(_, value)| value);
        (run.label.clone(), Vec::from_iter(facts).join("; "))
    };
    let facts = match runs {
        [only] if only.adapter.name.is_empty() && only.results.is_empty() => Vec::new(),
        [only] => of_run(only),
        _ => runs.iter().map(in_one_line).collect(),
    };
    facts.into_iter().map(|(name, value)| (printable(name.as_bytes()), printable(value.as_bytes()))).collect()
}

fn of_run(run: &Run) -> Vec<(String, String)> {
    let memory = run.adapter.memory_bytes.map(|bytes| format!(", {}", size(bytes))).unwrap_or_default();
    let launch = run.launch_us.map(|launch| format!("; an empty dispatch takes {} µs", figure(launch)));
    let noisy = if run.steady_ceiling().is_none() { ", which were noisy" } else { "" };
    let bound = run.model.as_ref().map(|model| {
        let (speed, time) = (figure(model.tokens_per_second), figure(model.us_per_token));
        format!("{}: at most {speed} tokens/s, counting only its matrices ({time} µs)", model.name)
    });
    let paths = distinct(run.measured.iter().map(|speed| format!("{}: {}", speed.runtime, speed.path))).join("; ");
    let logits = run.logit_check.map(|check| {
        let (tokens, kld, limit) = (check.tokens, check.kld, check.limit);
        format!(
            "after {tokens} tokens, qtool's logits diverged from the CPU's by {kld:.5}, and the limit is {limit:.4}"
        )
    });
    let facts = [
        ("Label", (!run.label.starts_with(&run.adapter.name)).then(|| run.label.clone())),
        (if run.is_cpu() { "CPU" } else { "Adapter" }, Some(run.adapter.describe() + &memory)),
        ("Date", run.date.clone()),
        ("Host", Some(format!("{}, {}, qtool {}", run.cpu, run.os, run.qtool_version))),
        ("Timing", Some(format!("{}, median{}", run.timing, launch.unwrap_or_default()))),
        ("Checks", runtime_checks(run)),
        ("Ceiling", run.ceiling_gb_s.map(|ceiling| format!("{} GB/s by plain reads{noisy}", figure(ceiling)))),
        ("Model", bound),
        ("Path", Some(paths).filter(|paths| !paths.is_empty())),
        ("Logits", logits),
    ];
    let elsewhere = run.results.iter().filter_map(|result| {
        Some((result.key.kernel.clone(), format!("{}; {}", result.device.as_ref()?, result.clock)))
    });
    facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).chain(distinct(elsewhere)).collect()
}

/// Which kernels ran with wgpu's checks on.
fn runtime_checks(run: &Run) -> Option<String> {
    let names = |paid: bool| {
        distinct(
            run.results.iter().filter(|result| result.runtime_checks == paid).map(|result| result.key.kernel.as_str()),
        )
        .join(", ")
    };
    match (names(true), names(false)) {
        _ if run.is_cpu() => None,
        (on, _) if on.is_empty() => Some("no kernel paid for wgpu's bounds checks and loop counters".into()),
        (on, off) if off.is_empty() => Some(format!("{on} paid for wgpu's bounds checks and loop counters")),
        (on, off) => Some(format!("{on} paid for wgpu's bounds checks and loop counters, and {off} did not")),
    }
}
