//! A chart for each op and shape, among the details of a page.

use super::sheet::{figure, million_weights_per_second, share_of};
use crate::base::text::distinct;
use crate::bench::{Measurement, Run};
use crate::report::chart::{self, Bar};
use crate::report::page::Figure;

/// A result, and the name that tells its run, kernel and activations from the others'.
type Named<'a> = (String, &'a Measurement);

pub fn figures(runs: &[Run]) -> Vec<Figure> {
    let results = || runs.iter().flat_map(|run| run.results.iter().map(move |result| (run, result)));
    let several_kernels = distinct(results().map(|(_, result)| &result.key.kernel)).len() > 1;
    let several_activations = distinct(results().map(|(_, result)| &result.key.activations)).len() > 1;
    let name = |run: &Run, result: &Measurement| {
        let parts = [
            (runs.len() > 1, &run.label),
            (several_kernels, &result.key.kernel),
            (several_activations && !result.key.is_ggml(), &result.key.activations),
        ];
        parts.iter().filter(|(shown, _)| *shown).map(|(_, part)| part.as_str()).collect::<Vec<_>>().join(", ")
    };
    let named: Vec<Named<'_>> = results().map(|(run, result)| (name(run, result), result)).collect();
    let series = distinct(named.iter().map(|(name, _)| name.clone()));

    // The product of the largest matrix leads: it says most about the hardware.
    let mut groups = distinct(named.iter().map(|(_, result)| (&result.key.op, result.key.rows, result.key.cols)));
    groups.sort_by_key(|&(op, rows, cols)| {
        (op != "matvec", op == "dequant", op, std::cmp::Reverse(rows.saturating_mul(cols)))
    });
    let mut figures = Vec::new();
    for group in groups {
        let members: Vec<_> =
            named.iter().filter(|(_, result)| (&result.key.op, result.key.rows, result.key.cols) == group).collect();
        figures.extend(speed_by_format(&members, &series));
        figures.extend(scaling_with_tokens(&members));
    }
    figures
}

fn speed_by_format(members: &[&Named<'_>], series: &[String]) -> Option<Figure> {
    let tokens = match members[0].1.tflop_s {
        Some(_) => members.iter().map(|(_, result)| result.key.tokens).max(),
        None => members.iter().map(|(_, result)| result.key.tokens).min(),
    };
    let (tokens, first) = (tokens.unwrap_or(1), members[0].1);
    let is_cpu = ["encode", "decode"].contains(&first.key.op.as_str());
    let bar = |(name, result): &&Named<'_>| {
        let ceiling = result.ceiling_gb_s.filter(|_| result.tflop_s.is_none());
        let noisy = if result.is_noisy() { "noisy" } else { "" };
        Bar {
            series: series.iter().position(|known| known == name).unwrap_or(0),
            value: if is_cpu { million_weights_per_second(result) } else { result.tflop_s.unwrap_or(result.gb_s) },
            spread_percent: result.spread_percent,
            ceiling,
            notes: [share_of(ceiling, result), noisy.into()],
        }
    };
    let shown = || members.iter().filter(|(_, result)| result.key.tokens == tokens);
    let bars_of = |format: &String| {
        (format.clone(), shown().filter(|(_, result)| result.key.format == *format).map(bar).collect())
    };
    let groups: Vec<_> = distinct(shown().map(|(_, result)| &result.key.format)).into_iter().map(bars_of).collect();
    Some(Figure {
        title: format!(
            "{}, {} × {}{}",
            first.key.op,
            first.key.rows,
            first.key.cols,
            if tokens == 1 { String::new() } else { format!(", {tokens} tokens") }
        ),
        note: match first.key.op.as_str() {
            _ if is_cpu => "Million weights a second, on one thread.",
            _ if first.tflop_s.is_some() => "TFLOP/s.",
            "dequant" | "get_rows" => "GB/s read and written. The track behind a bar is a plain read of as many bytes.",
            _ => "GB/s of weights. The track behind a bar is a plain read of the same bytes.",
        },
        legend: if series.len() > 1 { series.to_vec() } else { Vec::new() },
        svg: chart::bars(&groups, figure)?,
    })
}

fn scaling_with_tokens(members: &[&Named<'_>]) -> Option<Figure> {
    let line_name = |(name, result): &&Named<'_>| format!("{} {name}", result.key.format).trim_end().to_owned();
    let line = |name: String| {
        let results = members.iter().filter(|member| line_name(member) == name);
        let steady = results.filter(|(_, result)| !result.is_noisy());
        let points: Vec<_> = steady.map(|(_, result)| (result.key.tokens as f64, result.median_us)).collect();
        (points.len() > 1).then_some((name, points))
    };
    let (legend, lines): (Vec<_>, Vec<_>) =
        distinct(members.iter().map(line_name)).into_iter().filter_map(line).unzip();
    let key = &members[0].1.key;
    Some(Figure {
        title: format!("{} by tokens, {} × {}", key.op, key.rows, key.cols),
        note: "Microseconds for all the tokens together. A flat line means that more tokens come free.",
        svg: chart::lines(&lines, "tokens")?,
        legend,
    })
}
