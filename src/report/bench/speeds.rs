//! Every test of a whole model, as tables.

use super::contender::{Contender, subject, tests};
use super::sheet::{Sheet, figure, spread};
use crate::base::text::distinct;
use crate::bench::{Run, Speed};

/// For each model and cache, its speeds and, in one run, where its time goes.
pub fn sheets(runs: &[Run]) -> Vec<Sheet> {
    let (contenders, tests, mut sheets) = (Contender::all(runs), tests(runs), Vec::new());
    for name in distinct(tests.iter().copied().map(subject)) {
        let own = Vec::from_iter(tests.iter().copied().filter(|test| subject(test) == name));
        sheets.push(speeds(format!("{name}, tokens a second"), &contenders, &own, runs.len() == 1));
        if runs.len() == 1 {
            sheets.extend(parts(&format!("{name}: where qtool's time goes"), &own));
        }
    }
    sheets
}

/// In one run, each ratio is of the first column's speed to another's, as for kernels; across runs it is the other way round.
fn speeds(title: String, contenders: &[Contender<'_>], tests: &[&Speed], is_one_run: bool) -> Sheet {
    let (first, others) = contenders.split_first().expect("a test has a speed");
    let mut headings =
        Vec::from(["test".into(), ">context".into(), format!(">{}", first.name), ">±%".into(), ">of ceiling".into()]);
    for other in others {
        headings.extend([format!(">{}", other.name), ">±%".into(), ">ratio".into()]);
    }
    let row = |test: &&Speed| {
        let figures =
            |speed: Option<&Speed>| [speed.map(|it| figure(it.tokens_s)), speed.map(|it| spread(it.spread_percent))];
        let (ours, mut cells) = (first.speed(test), vec![Some(test.test.clone()), Some(test.context.to_string())]);
        cells.extend(figures(ours));
        cells.push(ours.and_then(|speed| speed.ceiling_percent).map(|share| format!("{share:.0}%")));
        for theirs in others.iter().map(|other| other.speed(test)) {
            let steady = ours.zip(theirs).filter(|(ours, theirs)| !ours.is_noisy() && !theirs.is_noisy());
            let ratio = steady.map(|(ours, theirs)| ours.tokens_s / theirs.tokens_s);
            cells.extend(figures(theirs));
            cells.push(ratio.map(|ratio| format!("{:.2}", if is_one_run { ratio } else { ratio.recip() })));
        }
        cells.into_iter().map(|cell| cell.unwrap_or_else(|| "-".into())).collect()
    };
    Sheet::of(&title, headings, tests.iter().map(row).collect())
}

fn parts(title: &str, speeds: &[&Speed]) -> Option<Sheet> {
    let profiled = Vec::from_iter(speeds.iter().copied().filter(|speed| !speed.parts.is_empty() && !speed.is_noisy()));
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
    (!profiled.is_empty()).then(|| Sheet::of(title, headings.collect(), profiled.iter().map(row).collect()))
}
