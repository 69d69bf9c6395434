//! One runtime in one run: a column of a table, or a colour in a chart.

use crate::base::text::distinct;
use crate::bench::{Run, Speed};

pub struct Contender<'a> {
    pub name: String,
    pub run: &'a Run,
    runtime: &'a str,
}

impl<'a> Contender<'a> {
    /// Those that have run a model.
    pub fn all(runs: &'a [Run]) -> Vec<Self> {
        let mut all = Vec::new();
        for run in runs {
            let runtimes = distinct(run.measured.iter().map(|speed| speed.runtime.as_str()));
            for &runtime in &runtimes {
                all.push(Self { name: series_name(runs, run, (runtime, runtimes.len())), run, runtime });
            }
        }
        all
    }

    pub fn speeds(&self) -> impl Iterator<Item = &'a Speed> + Clone + use<'a> {
        let runtime = self.runtime;
        self.run.measured.iter().filter(move |speed| speed.runtime == runtime)
    }

    pub fn speed(&self, like: &Speed) -> Option<&'a Speed> {
        self.speeds().find(|speed| speed.is_same_work(like))
    }
}

/// For one of so many runtimes or kernels in one of the runs: as little as tells it from the others.
pub fn series_name(runs: &[Run], run: &Run, (name, count): (&str, usize)) -> String {
    match (runs.len(), count) {
        (1, _) => name.into(),
        (_, 1) => run.label.clone(),
        _ => format!("{}: {name}", run.label),
    }
}

/// The first speed of each test that any of the runs has.
pub fn tests(runs: &[Run]) -> Vec<&Speed> {
    let mut tests: Vec<&Speed> = Vec::new();
    for speed in runs.iter().flat_map(|run| &run.measured) {
        if !tests.iter().any(|test| test.is_same_work(speed)) {
            tests.push(speed);
        }
    }
    tests
}

/// The model, and its cache if that is not the usual one.
pub fn subject(speed: &Speed) -> String {
    match (speed.cache_type_k.as_str(), speed.cache_type_v.as_str()) {
        ("f16", "f16") => speed.model.clone(),
        (keys, values) => format!("{}, with a cache in {keys}/{values}", speed.model),
    }
}
