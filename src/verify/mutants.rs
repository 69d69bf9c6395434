//! How many mechanical mistakes in our own kernels and in the examples the cases catch.
//!
//! A mutant that passes every case is then run beside its original on problems of random sizes. If it is wrong on one, the
//! cases have a gap. `QTOOL_MUTANTS` and `QTOOL_MUTATION_SEED` set how many are made, and from what.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use rayon::iter::Either;
use rayon::prelude::*;
use regex::Regex;

use super::case::{Case, Selection};
use super::run::run_case;
use super::{Tolerances, suite};
use crate::base::patience::Patience;
use crate::format::{Format, registry};
use crate::gpu::{Builtin, Kernel, Module, split};
use crate::ops::{InputPrecision, Op, Problem};
use crate::runner::manifest::UserKernel;
use crate::runner::{Device, OwnKernels, Purpose, Runner};

const PATIENCE: Patience = Patience { timeout: Duration::from_secs(120), ..Patience::ENDLESS };
const RANDOM_PROBLEMS: usize = 24;
/// Each is a manifest and its shader.
const EXAMPLES: [(&str, &str); 5] = [
    ("examples/kernels/right.toml", "q4_0_matvec.wgsl"),
    ("testdata/kernels/q1_0_swiglu.toml", "q1_0_swiglu.wgsl"),
    ("testdata/kernels/mxfp4_dequant.toml", "mxfp4_dequant.wgsl"),
    ("testdata/kernels/tree.toml", "tree.comp"),
    ("testdata/kernels/polar_scores.toml", "polar_scores.comp"),
];
const KINDS: [Kind; 5] = [Kind::Operator, Kind::Constant, Kind::Bound, Kind::Index, Kind::Barrier];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Operator,
    Constant,
    Bound,
    Index,
    Barrier,
}

#[derive(Clone, Copy, Debug)]
enum Subject {
    Ours(&'static Format, Op, InputPrecision),
    Example(usize),
}

/// It is made wherever a line has the same neighbours, as the copies in an unrolled loop have.
#[derive(Clone, Debug, PartialEq)]
struct Mutation {
    kind: Kind,
    neighbours: [String; 2],
    from: String,
    to: String,
}

#[derive(Debug)]
enum Fate {
    Caught(String),
    /// It is wrong on this random problem.
    Missed(#[expect(dead_code, reason = "it is printed")] String),
    /// Its results differ there, by less than the tolerance.
    Rounding,
    Same,
}

impl Mutation {
    fn apply(&self, source: &str) -> String {
        let [before, after] = &self.neighbours;
        source.replace(&format!("{before}\n{}\n{after}", self.from), &format!("{before}\n{}\n{after}", self.to))
    }
}

impl Kind {
    /// The places in a line's code that it can change, each with what it would put there.
    fn changes(self, code: &str) -> Vec<(Range<usize>, String)> {
        let swaps: &[(&str, &str)] = match self {
            Self::Operator => &[
                (" + ", " - "),
                (" - ", " + "),
                (" * ", " + "),
                (" / ", " * "),
                (" % ", " / "),
                (" << ", " >> "),
                (" >> ", " << "),
                (" & ", " | "),
                (" | ", " & "),
                (" ^ ", " | "),
                (" && ", " || "),
                (" || ", " && "),
                (" += ", " = "),
                (" == ", " != "),
                (" != ", " == "),
                ("min(", "max("),
                ("max(", "min("),
            ],
            Self::Bound => &[(" < ", " <= "), (" <= ", " < "), (" >= ", " > "), (" > ", " >= ")],
            Self::Index => &[("]", " + 1u]"), (".x", ".y"), (".y", ".x"), (".z", ".w")],
            Self::Barrier => &[("workgroupBarrier();", ""), ("subgroupBarrier();", ""), ("barrier();", "")],
            Self::Constant => {
                let numbers = Regex::new(r"(?-u)\b(0x[0-9a-f]+|\d+\.\d+|\d+)[uf]?\b").unwrap();
                let changed = |found: regex::Captures<'_>| Some((found.get(1)?.range(), changed_number(&found[1])?));
                return numbers.captures_iter(code).filter_map(changed).collect();
            }
        };
        let of_swap = |&(from, to): &(&'static str, &'static str)| {
            code.match_indices(from).map(move |(at, _)| (at..at + from.len(), to.into()))
        };
        swaps.iter().flat_map(of_swap).collect()
    }
}

/// By one, or a float by a hundredth of itself.
fn changed_number(text: &str) -> Option<String> {
    Some(match text.strip_prefix("0x") {
        Some(digits) => format!("{:#x}", u64::from_str_radix(digits, 16).ok()? ^ 1),
        None if text == "0.0" => "0.01".into(),
        None if text.contains('.') => format!("{:?}", text.parse::<f64>().ok()? * 1.01),
        None => (text.parse::<u64>().ok()? + 1).to_string(),
    })
}

/// Every one of a kind that lies in these bytes of the source.
fn mutations(source: &str, live: &[Range<usize>], kind: Kind) -> Vec<Mutation> {
    let (lines, mut start, mut found) = (Vec::from_iter(source.split('\n')), 0, Vec::new());
    for window in lines.windows(3) {
        start += window[0].len() + 1;
        let code = window[1].split("//").next().unwrap();
        let is_declaration = ["@", "#", "layout", "var<"].iter().any(|start| code.trim_start().starts_with(start));
        for (place, text) in kind.changes(code) {
            if !is_declaration && live.iter().any(|range| range.contains(&(start + place.start))) {
                let to = format!("{}{text}{}", &window[1][..place.start], &window[1][place.end..]);
                found.push(Mutation {
                    kind,
                    neighbours: [window[0].into(), window[2].into()],
                    from: window[1].into(),
                    to,
                });
            }
        }
    }
    found
}

/// The functions and constants that a module of ours uses, of the many that it includes.
fn live_parts(source: &str) -> Vec<Range<usize>> {
    let mut module = naga::front::wgsl::parse_str(source).unwrap();
    naga::compact::compact(&mut module, naga::compact::KeepUnused::No);
    let functions = module.functions.iter().map(|(handle, _)| module.functions.get_span(handle));
    let constants = module.constants.iter().map(|(handle, _)| module.constants.get_span(handle));
    let entry = module.entry_points[0].function.body.span_iter().map(|(_, span)| *span);
    functions.chain(constants).chain(entry).filter_map(|span| span.to_range()).collect()
}

impl Subject {
    /// The examples take one turn, and each op one.
    fn draw(rng: &mut Rng, turn: usize, kernels: &Builtin) -> Self {
        let Some(&op) = Op::ALL.get(turn % (Op::ALL.len() + 1)) else {
            return Self::Example(rng.usize(..EXAMPLES.len()));
        };
        let all = Format::all().flat_map(|format| InputPrecision::ALL.map(|activations| (format, activations)));
        let implemented =
            Vec::from_iter(all.filter(|&(format, activations)| kernels.implements(op, format, activations)));
        let (format, activations) = rng.choice(implemented).unwrap();
        Self::Ours(format, op, activations)
    }

    fn cases(self, runner: &dyn Runner, seed: u64) -> Vec<Case<'_>> {
        let selection = match self {
            Self::Ours(format, op, activations) => {
                Selection { formats: vec![format], ops: vec![op], activations: vec![activations] }
            }
            Self::Example(_) => Selection::default(),
        };
        suite::cases(runner, &selection, &Tolerances::default(), seed, true).cases
    }

    /// Those of all the shaders that its cases run, in a fixed order.
    fn sources(self, device: &Device) -> Vec<String> {
        if let Self::Example(index) = self {
            let (manifest, shader) = EXAMPLES[index];
            return vec![
                std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(manifest).with_file_name(shader))
                    .unwrap(),
            ];
        }
        let kernels = device.builtin.edited(|source| source);
        for case in self.cases(&OwnKernels::new(device, kernels.clone()), 1) {
            for (_, part) in split(device.gpu.limits, &case.problem, kernels.conventions()).unwrap_or_default() {
                kernels.passes(&part).unwrap();
            }
        }
        let mut sources = Vec::from_iter(kernels.sources().into_iter().map(|(_, source)| source));
        sources.sort();
        sources
    }

    fn mutations(self, source: &str, kind: Kind) -> Vec<Mutation> {
        let live = if let Self::Ours(..) = self { live_parts(source) } else { Vec::from_iter(Some(0..source.len())) };
        mutations(source, &live, kind)
    }

    /// None if it does not compile.
    fn with_runner<T>(
        self,
        device: &Device,
        mutation: Option<&Mutation>,
        work: impl FnOnce(&dyn Runner) -> T,
    ) -> Option<T> {
        let mutation = mutation.cloned();
        let edit = move |source: String| mutation.as_ref().map_or(source.clone(), |mutation| mutation.apply(&source));
        let Self::Example(index) = self else {
            return Some(work(&OwnKernels::new(device, device.builtin.edited(edit))));
        };
        let (manifest, folder) =
            (Path::new(env!("CARGO_MANIFEST_DIR")).join(EXAMPLES[index].0), tempfile::tempdir().unwrap());
        for file in manifest.parent().unwrap().read_dir().unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
        }
        std::fs::write(folder.path().join(EXAMPLES[index].1), edit(self.sources(device).remove(0))).unwrap();
        let mut kernel = UserKernel::read(&folder.path().join(manifest.file_name().unwrap()), PATIENCE).unwrap();
        kernel.load_shaders(&[]).ok()?;
        Some(work(&kernel.open(Some(device)).unwrap()))
    }

    fn compiles(self, device: &Device, sources: &[String], mutation: &Mutation) -> bool {
        let parses = |source: &String| {
            let changed = mutation.apply(source);
            changed == *source || Module::from_wgsl(&changed, "mutant".as_ref(), None).is_ok()
        };
        if let Self::Ours(..) = self {
            sources.iter().all(parses)
        } else {
            self.with_runner(device, Some(mutation), |_| ()).is_some()
        }
    }

    fn fate(self, device: &Device, mutation: &Mutation, seed: u64) -> Fate {
        let of_mutant = |mutant: &dyn Runner| {
            let cases = self.cases(mutant, seed);
            match cases.iter().find_map(failure_of) {
                Some(failure) => Fate::Caught(failure),
                None => self.with_runner(device, None, |original| on_random_problems(&cases, original, seed)).unwrap(),
            }
        };
        self.with_runner(device, Some(mutation), of_mutant).unwrap()
    }
}

/// An error is no pass either.
fn failure_of(case: &Case<'_>) -> Option<String> {
    let (data, tolerances) = (&case.data().unwrap(), &Tolerances::default());
    match run_case(case.runner, &case.name, &case.problem, data, tolerances, &mut Default::default()) {
        Ok(Either::Left(result)) => Some(format!("{}: {}", case.name, result.failure()?.reasons.join("; "))),
        Ok(Either::Right(_)) => None,
        Err(error) => Some(format!("{}: {error}", case.name)),
    }
}

/// Each is like one of the mutant's cases, with other sizes and other data.
fn on_random_problems(cases: &[Case<'_>], original: &dyn Runner, seed: u64) -> Fate {
    let (rng, mut fate) = (&mut Rng::with_seed(seed), Fate::Same);
    let small = Vec::from_iter(
        cases.iter().filter(|case| case.problem.work() < 1 << 22 && case.problem.lowered_limits.is_none()),
    );
    for _ in 0..RANDOM_PROBLEMS {
        let like = rng.choice(&small).unwrap();
        let (operation, block) = (like.problem.operation(), like.problem.format.block_weights());
        let (longest, most_rows) = (1 << rng.u32(8..13), 1 << rng.u32(2..11));
        let cols = if operation.reads_cache() { like.problem.cols } else { block * rng.usize(1..=longest / block) };
        let (rows, batch) = (rng.usize(1..most_rows), like.problem.counts().batch);
        let batch =
            if operation.is_sound() && batch > 8 && !operation.reads_cache() { rng.usize(1..150) } else { batch };
        let wanted = Problem { rows, cols, ..like.problem.with_batch(batch) };
        let Some(problem) =
            like.runner.adapt(wanted).filter(|problem| problem.is_within_limits() && problem.work() < 1 << 26)
        else {
            continue;
        };
        let case = Case { name: "random".into(), problem, source: like.source.clone(), seed: rng.u64(..), ..**like };

        let data = case.data().unwrap();
        let results =
            |runner: &dyn Runner| runner.load(&problem, &data, Purpose::Check).and_then(|mut case| case.run()).ok();
        if results(case.runner) == results(original) {
            continue;
        }
        match failure_of(&case) {
            Some(failure)
                if failure_of(&Case {
                    runner: original,
                    name: case.name.clone(),
                    source: case.source.clone(),
                    ..case
                })
                .is_none() =>
            {
                return Fate::Missed(format!("{}: {failure}", problem.describe_shape()));
            }
            _ => fate = Fate::Rounding,
        }
    }
    fate
}

/// Each thread keeps a device, until a mutant costs it that.
fn with_device<T>(kept: &mut Option<Device>, work: impl FnOnce(&Device) -> T) -> T {
    let device = kept.take().filter(|device| device.gpu.check().is_ok());
    work(kept.insert(device.unwrap_or_else(|| Device::open(None, PATIENCE).unwrap())))
}

fn in_parallel<T: Send>(count: usize, work: impl Fn(&Device, usize) -> T + Sync) -> Vec<T> {
    let (pool, next) =
        (rayon::ThreadPoolBuilder::new().stack_size(16 << 20).build().unwrap(), std::sync::Mutex::new(0..count));
    let on_thread = |_: rayon::BroadcastContext<'_>| {
        let mut device = None;
        let indices = std::iter::from_fn(|| next.lock().unwrap().next());
        Vec::from_iter(indices.map(|index| with_device(&mut device, |device| work(device, index))))
    };
    pool.broadcast(on_thread).into_par_iter().flatten().collect()
}

#[test]
fn the_cases_catch_mechanical_mistakes() {
    let setting = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (count, seed) = (setting("QTOOL_MUTANTS", 20) as usize, setting("QTOOL_MUTATION_SEED", 1));
    let fates = in_parallel(count, |device, index| {
        let rng = &mut Rng::with_seed(xxhash_rust::xxh3::xxh3_64_with_seed(&index.to_le_bytes(), seed));
        let subject = Subject::draw(rng, index, &device.builtin);
        let sources = subject.sources(device);
        let mutation = loop {
            let drawn = subject.mutations(rng.choice(&sources).unwrap(), rng.choice(KINDS).unwrap());
            match rng.choice(drawn) {
                Some(mutation) if subject.compiles(device, &sources, &mutation) => break mutation,
                _ => {}
            }
        };
        let fate = subject.fate(device, &mutation, seed);
        println!(
            "{index} {subject:?} {:?} {fate:?}\n    - {}\n    + {}",
            mutation.kind,
            mutation.from.trim(),
            mutation.to.trim()
        );
        if let (Kind::Barrier, Fate::Caught(failure)) = (mutation.kind, &fate) {
            assert!(failure.contains("a race"), "{failure}");
        }
        fate
    });
    let mut counts = BTreeMap::<_, usize>::new();
    for fate in &fates {
        *counts.entry(format!("{fate:?}").split('(').next().unwrap().to_owned()).or_default() += 1;
    }
    println!("{counts:?}");
    let [caught, missed] = ["Caught", "Missed"].map(|fate| counts.get(fate).copied().unwrap_or(0));
    assert!(2 * caught > count && 50 * missed <= caught + missed, "{counts:?}");
}

/// On a real GPU, each of these barriers is all that keeps some threads apart.
#[test]
fn every_barrier_that_is_removed_is_named_as_a_race() {
    let subjects = [
        Subject::Ours(&registry::IQ2_XXS, Op::Matvec, InputPrecision::Int8),
        Subject::Ours(&registry::TBQ3_0, Op::Swiglu, InputPrecision::Int8),
        Subject::Ours(&registry::Q4_0, Op::Matmul, InputPrecision::F32),
        Subject::Ours(&registry::Q8_0, Op::Scores, InputPrecision::F32),
        Subject::Ours(&registry::Q4_0, Op::Attention, InputPrecision::F32),
        Subject::Ours(&registry::IQ4_NL, Op::SetRows, InputPrecision::F32),
        Subject::Example(0),
        Subject::Example(3),
    ];
    let (device, mut mutants) = (Device::open(None, PATIENCE).unwrap(), Vec::<(Subject, Mutation)>::new());
    for subject in subjects {
        for mutation in subject.sources(&device).iter().flat_map(|source| subject.mutations(source, Kind::Barrier)) {
            if mutants.iter().all(|(_, known)| *known != mutation) {
                mutants.push((subject, mutation));
            }
        }
    }
    assert!(mutants.len() >= 15, "{}", mutants.len());
    let unnamed = in_parallel(mutants.len(), |device, index| {
        let (subject, mutation) = &mutants[index];
        let failure = subject
            .with_runner(device, Some(mutation), |runner| subject.cases(runner, 1).iter().find_map(failure_of))
            .unwrap();
        failure
            .as_ref()
            .is_none_or(|failure| !failure.contains("a race"))
            .then(|| format!("{subject:?} {:?}: {failure:?}", mutation.neighbours))
    });
    assert_eq!(Vec::from_iter(unnamed.into_iter().flatten()), [""; 0]);
}
