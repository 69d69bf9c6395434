//! A run in a line for each op, and a comparison in one for each run. They have no noisy figure.

use super::sheet::figure;
use crate::base::text::{distinct, plural, printable};
use crate::bench::{Estimate, KernelEstimate, Measurement, Run, is_noisy};

/// What stands in for measured models, or how each run compares with the first.
pub fn conclusions(runs: &[Run]) -> Vec<String> {
    let lines = match runs {
        [only] => only.estimate.as_ref().map(estimate_lines).unwrap_or_default(),
        _ => runs[1..].iter().map(|other| run_line(&runs[0], other)).collect(),
    };
    lines.iter().map(|line| printable(line.as_bytes())).collect()
}

pub fn for_each_op(runs: &[Run]) -> Vec<String> {
    let [only] = runs else { return Vec::new() };
    let of_op = |op: &String| {
        let steady = Vec::from_iter(only.results.iter().filter(|result| result.key.op == *op && !result.is_noisy()));
        let line = if steady.is_empty() { format!("{op}: too noisy to sum up.") } else { op_line(&steady) };
        printable(line.as_bytes())
    };
    let ops = distinct(only.results.iter().filter(|_| !only.is_cpu()).map(|result| &result.key.op));
    ops.into_iter().map(of_op).collect()
}

fn estimate_lines(estimate: &Estimate) -> Vec<String> {
    let speed = |speed: Option<f64>| speed.map_or("an unknown number of".into(), figure);
    let line = |kernel: &KernelEstimate| {
        if is_noisy(kernel.spread_percent) {
            return format!("The times of {} are too noisy for an estimate.", kernel.kernel);
        }
        let (generating, reading) = (speed(kernel.tokens_per_second), speed(kernel.prompt_tokens_per_second));
        let (name, context, prompt) = (&kernel.kernel, estimate.context, estimate.prompt);
        format!(
            "{name} would generate {generating} tokens/s after {context} tokens, and read {reading} tokens/s of a prompt of {prompt}."
        )
    };
    let note = format!("That is an estimate with {}, and leaves out {}.", estimate.cache, estimate.left_out.join("; "));
    let reason = (!estimate.reason.is_empty()).then(|| format!("The model was not run, since {}.", estimate.reason));
    reason.into_iter().chain(estimate.kernels.iter().map(line)).chain([note]).collect()
}

fn op_line(results: &[&Measurement]) -> String {
    let speed = |result: &Measurement| result.tflop_s.unwrap_or(result.gb_s);
    let kernels = distinct(results.iter().map(|result| &result.key.kernel));
    let of_kernel = |kernel: &String| {
        results.iter().copied().filter(|result| result.key.kernel == *kernel).collect::<Vec<_>>().into_iter()
    };
    let best = of_kernel(kernels[0]).max_by(|a, b| speed(a).total_cmp(&speed(b))).expect("it has a result");
    let unit = if best.tflop_s.is_some() { "TFLOP/s" } else { "GB/s" };
    let path = if best.key.is_ggml() { String::new() } else { format!(", with inputs in {}", best.key.activations) };
    let mut line =
        format!("{}: {} reaches {} {unit} ({}{path})", best.key.op, kernels[0], figure(speed(best)), best.key.format);

    // Each kernel is judged by its fastest path.
    let fastest = |kernel: &String, like: &Measurement| {
        of_kernel(kernel)
            .filter(|result| result.key.is_same_problem(&like.key))
            .map(|result| result.median_us)
            .reduce(f64::min)
    };
    for &other in kernels[1..].iter().take(3) {
        let theirs = of_kernel(other).filter(|result| fastest(other, result) == Some(result.median_us));
        let ratios = theirs.filter_map(|result| Some(result.median_us / fastest(kernels[0], result)?));
        line.extend(describe(&ratios.collect::<Vec<_>>(), &format!(" as {other}")).map(|ratio| format!("; {ratio}")));
    }
    line + "."
}

/// Of the work that both did in the same way.
fn run_line(first: &Run, other: &Run) -> String {
    let mut models = Vec::new();
    for now in other.measured.iter().filter(|speed| !speed.is_noisy()) {
        let before = first.measured.iter().find(|before| before.runtime == now.runtime && before.is_same_work(now));
        models.extend(before.filter(|before| !before.is_noisy()).map(|before| now.tokens_s / before.tokens_s));
    }
    let kernels = other.results.iter().filter(|result| !result.is_noisy()).filter_map(|now| {
        Some(first.counterpart(other, now).filter(|before| !before.is_noisy())?.median_us / now.median_us)
    });
    let parts = [("models run", models), ("kernels run", kernels.collect())]
        .map(|(subject, ratios)| describe(&ratios, "").map(|ratio| format!("{subject} {ratio}")));
    match Vec::from_iter(parts.into_iter().flatten()).join("; ") {
        none if none.is_empty() => {
            format!(
                "{} and {} have no steady figure for the same work, by the same path and clock.",
                other.label, first.label
            )
        }
        ratios => format!("{} against {}: {ratios}.", other.label, first.label),
    }
}

fn describe(ratios: &[f64], as_what: &str) -> Option<String> {
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let cases = plural(ratios.len(), "case");
    (!ratios.is_empty()).then(|| format!("{mean:.2} times as fast{as_what}, on the geometric mean of {cases}"))
}
