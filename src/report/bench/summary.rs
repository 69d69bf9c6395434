//! A run in a line for each op.

use super::sheet::figure;
use super::speeds;
use crate::base::text::{distinct, plural, printable};
use crate::bench::{Estimate, KernelEstimate, Labelled, Measurement};

pub fn lines(runs: &[Labelled]) -> Vec<String> {
    let lines: Vec<_> = match runs {
        [only] if only.run.is_cpu() => Vec::new(),
        [only] => {
            let results = &only.run.results;
            let of_op =
                |op: &String| op_line(&results.iter().filter(|result| result.key.op == *op).collect::<Vec<_>>());
            let ops = distinct(results.iter().map(|result| &result.key.op)).into_iter().map(of_op);
            speeds::lines(&only.run)
                .into_iter()
                .chain(only.run.estimate.iter().flat_map(estimate_lines))
                .chain(ops)
                .collect()
        }
        _ => runs[1..].iter().filter_map(|other| run_line(&runs[0], other)).collect(),
    };
    lines.iter().map(|line| printable(line.as_bytes())).collect()
}

fn estimate_lines(estimate: &Estimate) -> Vec<String> {
    let speed = |speed: Option<f64>| speed.map_or("an unknown number of".into(), figure);
    let line = |kernel: &KernelEstimate| {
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
    let mut line =
        format!("{}: {} reaches {} {unit} ({})", best.key.op, kernels[0], figure(speed(best)), best.key.format);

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
        line.extend(describe(&ratios.collect::<Vec<_>>(), other).map(|ratio| format!("; {ratio}")));
    }
    line + "."
}

/// By a model's speeds, if both have run it, and otherwise by their kernels.
fn run_line(first: &Labelled, other: &Labelled) -> Option<String> {
    let (before, now) = (first.run.flattened(), other.run.flattened());
    let line = |(is_of_model, subject): (bool, &str)| {
        let results = now.results.iter().filter(|result| result.key.is_of_whole_model() == is_of_model);
        let ratios = results.filter_map(|result| Some(before.find(&result.key)?.median_us / result.median_us));
        Some(format!("{}: {subject}{}.", other.label, describe(&ratios.collect::<Vec<_>>(), &first.label)?))
    };
    let kernels = if other.run.measured.is_empty() { "" } else { "its kernels are " };
    [(true, "the model runs "), (false, kernels)].into_iter().find_map(line)
}

fn describe(ratios: &[f64], other: &str) -> Option<String> {
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let cases = plural(ratios.len(), "case");
    (!ratios.is_empty()).then(|| format!("{mean:.2} times as fast as {other}, on the geometric mean of {cases}"))
}
