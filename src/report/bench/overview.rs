//! The charts that a page leads with. They have no noisy figure.

use std::cmp::Reverse;

use super::contender::{Contender, series_name, subject, tests};
use super::sheet::{figure, million_weights_per_second, share_of};
use crate::base::text::distinct;
use crate::bench::{Key, Measurement, Run, Speed};
use crate::report::chart::{self, Bar};
use crate::report::page::Figure;

/// For generating and for reading a prompt: whether it is the latter, and what to call it.
const TASKS: [(bool, &str); 2] = [(false, "Generating"), (true, "Reading a prompt")];

pub fn figures(runs: &[Run]) -> Vec<Figure> {
    let (contenders, tests) = (Contender::all(runs), tests(runs));
    let (mut by_model, mut by_context) = (Vec::new(), Vec::new());
    for (is_prompt, task) in TASKS {
        let tests = Vec::from_iter(tests.iter().copied().filter(|test| test.prompt_tokens().is_some() == is_prompt));
        let series = series_of(&tests);
        let line = |contender: &Contender<'_>, tests: &[&Speed]| {
            let speeds = tests.iter().filter_map(|test| contender.speed(test)).filter(|speed| !speed.is_noisy());
            Vec::from_iter(speeds.map(|speed| (speed.context as f64, speed.tokens_s)))
        };
        if let [only] = &contenders[..] {
            let lines = series.iter().map(|tests| (subject(tests[0]), line(only, tests)));
            by_context.extend(against_context(format!("{task}, as the context grows"), lines.collect()));
        } else {
            for tests in &series {
                let lines = contenders.iter().map(|contender| (contender.name.clone(), line(contender, tests)));
                let title = format!("{task} with {}, as the context grows", subject(tests[0]));
                by_context.extend(against_context(title, lines.collect()));
            }
        }
        by_model.extend(each_model(task, &contenders, &series));
    }
    // One contender's lines start at the figures that its bars would show.
    if contenders.len() == 1 && !by_context.is_empty() {
        by_model.clear();
    }
    by_model.into_iter().chain(by_context).chain(each_format(runs)).collect()
}

/// Those that differ only in their context, together.
fn series_of<'a>(tests: &[&'a Speed]) -> Vec<Vec<&'a Speed>> {
    let kind = |test: &Speed| (subject(test), test.model_bytes, test.test.clone());
    let of_kind = |wanted| tests.iter().copied().filter(|test| kind(test) == wanted).collect();
    distinct(tests.iter().copied().map(kind)).into_iter().map(of_kind).collect()
}

fn against_context(title: String, lines: Vec<(String, Vec<(f64, f64)>)>) -> Option<Figure> {
    let (legend, lines): (Vec<_>, Vec<_>) = lines.into_iter().unzip();
    let svg = chart::lines(&lines, "tokens of context")?;
    Some(Figure { title, note: "Tokens a second. Higher is better.", legend, svg })
}

/// Each of `series` is one model's test at its contexts, of which the shortest is shown.
fn each_model(task: &str, contenders: &[Contender<'_>], series: &[Vec<&Speed>]) -> Option<Figure> {
    let group = |tests: &Vec<&Speed>| {
        let test = tests.iter().min_by_key(|test| test.context)?;
        let bar = |(series, contender): (usize, &Contender<'_>)| {
            let speed = contender.speed(test).filter(|speed| !speed.is_noisy())?;
            let notes = [speed.test.clone(), String::new()];
            Some(Bar { series, value: speed.tokens_s, spread_percent: speed.spread_percent, ceiling: None, notes })
        };
        let name = if test.generated { test.model.split(' ').next()? } else { &test.model };
        Some((name.to_owned(), contenders.iter().enumerate().filter_map(bar).collect()))
    };
    Some(Figure {
        title: task.into(),
        note: "Tokens a second. Higher is better.",
        legend: if contenders.len() > 1 { contenders.iter().map(|it| it.name.clone()).collect() } else { Vec::new() },
        svg: chart::bars(&Vec::from_iter(series.iter().filter_map(group)), figure)?,
    })
}

/// Every format's product for one token, at the shape that has most results. Of equals, the largest says most about the card.
fn each_format(runs: &[Run]) -> Option<Figure> {
    let keys = runs.iter().flat_map(|run| &run.results).map(|result| &result.key);
    let keys = Vec::from_iter(keys.filter(|key| key.op == "matvec" && key.tokens == 1));
    let at_shape = |shape: (u64, u64)| keys.iter().copied().filter(move |key| (key.rows, key.cols) == shape);
    let shapes = distinct(keys.iter().map(|key| (key.rows, key.cols)));
    let shape = shapes.into_iter().max_by_key(|&shape| (at_shape(shape).count(), shape.0.saturating_mul(shape.1)))?;

    let kernels = distinct(at_shape(shape).map(|key| &key.kernel));
    let has = |run: &Run, kernel: &String| run.results.iter().any(|result| result.key.kernel == *kernel);
    let pairs = kernels.iter().flat_map(|&kernel| runs.iter().enumerate().map(move |(index, _)| (kernel, index)));
    let series = Vec::from_iter(pairs.filter(|&(kernel, index)| has(&runs[index], kernel)));
    let group = |format: &String| {
        let bar = |(place, &(kernel, index)): (usize, &(&String, usize))| {
            let paths = at_shape(shape).filter(|key| key.format == *format && key.kernel == *kernel);
            let (run, result) = (&runs[index], fastest_path(runs, paths)?[index]?);
            let ceiling = run.steady_ceiling().filter(|_| run.is_on_adapter(result));
            let path = if result.key.is_ggml() { "" } else { &result.key.activations };
            Some(Bar {
                series: place,
                value: million_weights_per_second(result) / 1e3,
                spread_percent: result.spread_percent,
                ceiling: None,
                notes: [share_of(ceiling, result), path.into()],
            })
        };
        (format.clone(), Vec::from_iter(series.iter().enumerate().filter_map(bar)))
    };
    let mut groups = Vec::from_iter(distinct(at_shape(shape).map(|key| &key.format)).into_iter().map(group));
    groups.sort_by_key(|(_, bars)| Reverse(bars.first().map(|bar| bar.value.to_bits())));

    let name = |&(kernel, index): &(&String, usize)| series_name(runs, &runs[index], (kernel, kernels.len()));
    Some(Figure {
        title: "Every format".into(),
        note: "Billion weights a second while generating; higher is better. Then the share of the memory's speed, and the \
               fastest path that timed steadily: inputs in f32, or rounded to int8.",
        legend: if series.len() > 1 { series.iter().map(name).collect() } else { Vec::new() },
        svg: chart::bars(&groups, figure)?,
    })
}

/// Each run's steady result by one path and one clock: those that most runs have, and of such the fastest.
fn fastest_path<'a>(runs: &'a [Run], paths: impl Iterator<Item = &'a Key>) -> Option<Vec<Option<&'a Measurement>>> {
    let of_each = |key: &Key| {
        let (first, like) = runs.iter().find_map(|run| Some((run, run.find(key)?)))?;
        Some(Vec::from_iter(runs.iter().map(|run| run.counterpart(first, like).filter(|result| !result.is_noisy()))))
    };
    let count = |results: &[Option<&Measurement>]| results.iter().flatten().count();
    let time = |results: &[Option<&Measurement>]| results.iter().flatten().map(|it| it.median_us.ln()).sum::<f64>();
    paths.filter_map(of_each).max_by(|a, b| count(a).cmp(&count(b)).then(time(b).total_cmp(&time(a))))
}
