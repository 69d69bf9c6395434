//! A whole model's speeds, as tables and as sentences.

use super::sheet::{Sheet, figure};
use crate::base::text::distinct;
use crate::bench::{Key, Labelled, Run, Speed};

/// A column of speeds.
struct Contender<'a> {
    name: String,
    run: &'a Run,
    runtime: &'a str,
}

impl Contender<'_> {
    fn speed(&self, test: &Key) -> Option<&Speed> {
        self.run.measured.iter().find(|speed| speed.runtime == self.runtime && speed.key().is_same_problem(test))
    }
}

fn contenders(runs: &[Labelled]) -> Vec<Contender<'_>> {
    let mut all = Vec::new();
    for Labelled { label, run } in runs {
        for runtime in distinct(run.measured.iter().map(|speed| speed.runtime.as_str())) {
            let name = if runs.len() == 1 { runtime.into() } else { format!("{label}: {runtime}") };
            all.push(Contender { name, run, runtime });
        }
    }
    all
}

/// For each model and cache, its speeds and, in one run, where its time goes.
pub fn sheets(runs: &[Labelled]) -> Vec<Sheet> {
    let (contenders, all) = (contenders(runs), runs.iter().flat_map(|labelled| &labelled.run.measured));
    let tests = distinct(all.map(|speed| Key { kernel: String::new(), ..speed.key() }));
    let mut sheets = Vec::new();
    for (model, cache) in distinct(tests.iter().map(|test| (&test.detail, &test.format))) {
        let tests = Vec::from_iter(tests.iter().filter(|test| (&test.detail, &test.format) == (model, cache)));
        sheets.push(speeds(
            format!("{model}, tokens a second, with a cache in {cache}"),
            &contenders,
            &tests,
            runs.len() == 1,
        ));
    }
    if let [only] = runs {
        sheets.extend(parts(&only.run));
    }
    sheets
}

/// In one run, each ratio is of the first column's speed to another's, as for kernels; across runs it is the other way round.
fn speeds(title: String, contenders: &[Contender<'_>], tests: &[&Key], is_one_run: bool) -> Sheet {
    let (first, others) = contenders.split_first().expect("a test has a speed");
    let mut headings =
        Vec::from(["test".into(), ">context".into(), format!(">{}", first.name), ">±%".into(), ">of ceiling".into()]);
    for other in others {
        headings.extend([format!(">{}", other.name), ">±%".into(), ">ratio".into()]);
    }
    let row = |test: &&Key| {
        let figures = |speed: Option<&Speed>| {
            [speed.map(|it| figure(it.tokens_s)), speed.map(|it| format!("{:.1}", it.spread_percent))]
        };
        let (ours, mut cells) = (first.speed(test), vec![Some(test.op.clone()), Some(test.rows.to_string())]);
        cells.extend(figures(ours));
        cells.push(ours.and_then(|speed| speed.ceiling_percent).map(|share| format!("{share:.0}%")));
        for theirs in others.iter().map(|other| other.speed(test)) {
            let ratio = ours.zip(theirs).map(|(ours, theirs)| ours.tokens_s / theirs.tokens_s);
            cells.extend(figures(theirs));
            cells.push(ratio.map(|ratio| format!("{:.2}", if is_one_run { ratio } else { ratio.recip() })));
        }
        cells.into_iter().map(|cell| cell.unwrap_or_else(|| "-".into())).collect()
    };
    Sheet::of(&title, headings, tests.iter().map(row).collect())
}

fn parts(run: &Run) -> Option<Sheet> {
    let profiled = Vec::from_iter(run.measured.iter().filter(|speed| !speed.parts.is_empty()));
    let names = distinct(profiled.iter().flat_map(|speed| &speed.parts).map(|part| &part.name));
    let row = |speed: &&Speed| {
        let share = |name: &&String| {
            speed.parts.iter().find(|part| part.name == **name).map(|part| format!("{:.0}%", part.percent))
        };
        let start = [speed.test.clone(), speed.context.to_string(), figure(1e6 / speed.tokens_s)];
        start.into_iter().chain(names.iter().map(|name| share(name).unwrap_or_else(|| "-".into()))).collect()
    };
    let headings = ["test", ">context", ">µs a token"]
        .map(String::from)
        .into_iter()
        .chain(names.iter().map(|name| format!(">{name}")));
    (!profiled.is_empty())
        .then(|| Sheet::of("Where qtool's time goes", headings.collect(), profiled.iter().map(row).collect()))
}

/// A sentence for each runtime, and one for the check of the logits.
pub fn lines(run: &Run) -> Vec<String> {
    let of_runtime = |runtime: &String| {
        let own = Vec::from_iter(run.measured.iter().filter(|speed| speed.runtime == *runtime));
        let describe = |speed: &&Speed| {
            let after = if speed.context > 0 { format!(" after {}", speed.context) } else { String::new() };
            format!("{} in {}{after}", figure(speed.tokens_s), speed.test)
        };
        format!(
            "{runtime} ({}), in tokens a second: {}.",
            own[0].path,
            Vec::from_iter(own.iter().map(describe)).join("; ")
        )
    };
    let check = run.logit_check.filter(|check| check.passed()).map(|check| {
        format!(
            "After {} tokens, qtool's logits diverged from the CPU's by {:.5}; the limit is {:.4}.",
            check.tokens, check.kld, check.limit
        )
    });
    distinct(run.measured.iter().map(|speed| &speed.runtime)).into_iter().map(of_runtime).chain(check).collect()
}
