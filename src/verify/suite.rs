//! The seeded cases, fitted to a runner.

use super::case::{Case, Cases, Selection, Skipped, Source};
use super::tolerance::Tolerances;
use crate::format::Format;
use crate::ops::Problem;
use crate::ops::cases::{self, Reach, Template};
use crate::ops::data::{Blocks, Inputs};
use crate::runner::{Origin, Runner};

/// With `may_take_turns`, each format has only a few of the shapes that are slow to compile.
pub fn cases<'a>(
    runner: &'a dyn Runner,
    selection: &Selection,
    tolerances: &Tolerances,
    seed: u64,
    may_take_turns: bool,
) -> Cases<'a> {
    let (about, mut found) = (runner.about(), Cases::default());
    for (format, op, activations) in selection.within(runner) {
        // Our kernels are compiled for each number of tokens.
        let compiles_slowly = may_take_turns && about.adapter.is_software() && about.origin == Origin::Own;
        let turn = Format::all().position(|known| known == format).unwrap_or(0) + (seed % 1000) as usize;
        let reach = Reach {
            is_slow: about.adapter.is_slow(),
            turn: compiles_slowly.then_some(turn),
            limits: runner.limits(),
            rows_to_overflow_grid: &|problem| runner.rows_to_overflow_grid(problem),
        };
        let like = Problem { activations, ..op.problem(format, 1, 1) };
        let mut templates = cases::Cases::of(&like, &reach);
        templates.retain(|template| {
            template.problem.operation().features().into_iter().all(|feature| runner.has_feature(feature))
        });

        let first = found.cases.len();
        for template in templates {
            add(&mut found, first, runner, template, tolerances, seed);
        }
        for (axis, sizes) in runner.listed_sizes().into_iter().enumerate() {
            for size in sizes {
                let has_it =
                    |case: &Case<'_>| [case.problem.rows, case.problem.cols, case.problem.counts().batch][axis] == size;
                if !found.cases[first..].iter().any(has_it) && (axis < 2 || size <= op.operation().most_tokens()) {
                    add(&mut found, first, runner, of_listed_size(&like, axis, size), tolerances, seed);
                }
            }
        }
    }
    found
}

/// `axis` counts rows, columns and tokens.
fn of_listed_size(like: &Problem, axis: usize, size: usize) -> Template {
    let base = cases::base_of(like);
    let (name, problem) = match axis {
        0 => ("rows", Problem { rows: size, ..base }),
        1 => ("cols", Problem { cols: size, ..base }),
        // A cache needs a row for each.
        _ => ("tokens", Problem { rows: base.rows.max(size), ..base.with_batch(size) }),
    };
    Template::new(format!("listed-{name}-{size}"), problem, Blocks::Arbitrary, Inputs::Gaussian)
}

/// For each op and each of the user's rows and columns, a case with one token and one with several.
pub fn of_shapes<'a>(runner: &'a dyn Runner, selection: &Selection, shapes: &[(usize, usize)], seed: u64) -> Cases<'a> {
    let mut found = Cases::default();
    for (format, op, activations) in selection.within(runner) {
        for &(rows, cols) in shapes {
            let base = Problem { activations, ..op.problem(format, rows, cols) };
            let several = base.with_batch(base.counts().batch.max(3).min(op.operation().most_tokens()).min(rows));
            let mut added = Vec::new();
            for (name, wanted) in
                [(format!("{rows}x{cols}"), base.with_batch(1)), (format!("{rows}x{cols}-tokens"), several)]
            {
                let is_possible = wanted.has_whole_blocks() && wanted.is_within_limits();
                // A head is not as long as a matrix's row, so such a shape was not meant for it.
                if !is_possible && op.operation().reads_cache() && !selection.ops.contains(&op) {
                    continue;
                }
                let adapted = if is_possible { runner.adapt(wanted) } else { None };
                match adapted.filter(|problem| (problem.rows, problem.cols) == (rows, cols)) {
                    Some(problem) if added.contains(&problem) => {}
                    Some(problem) => {
                        added.push(problem);
                        let (source, inputs) = (Source::Generated(Blocks::Arbitrary), Inputs::Gaussian);
                        found.cases.push(Case { runner, name, problem, source, inputs, seed, is_cut: false });
                    }
                    None if is_possible => {
                        found.skipped.push(Skipped::new(runner, &name, &wanted, Skipped::UNSUPPORTED_SHAPE))
                    }
                    None => found.skipped.push(Skipped::new(
                        runner,
                        &name,
                        &wanted,
                        "its rows are not whole blocks, or it is too large",
                    )),
                }
            }
        }
    }
    found
}

/// The cases from `first` on are those of the same op, format and activations.
fn add<'a>(
    found: &mut Cases<'a>,
    first: usize,
    runner: &'a dyn Runner,
    template: Template,
    tolerances: &Tolerances,
    seed: u64,
) {
    let (Template { blocks, inputs, problem: wanted, .. }, fitted) = (&template, fitted(runner, &template, tolerances));
    let has_twin = |problem: &Problem| {
        let is_twin = |case: &Case<'_>| {
            matches!(case.source, Source::Generated(theirs) if theirs == *blocks) && case.inputs == *inputs
        };
        found.cases[first..].iter().any(|case| case.problem == *problem && is_twin(case))
    };
    let reason = match fitted {
        // A duplicate would overstate the coverage.
        Ok(problem) if has_twin(&problem) => {
            "fitted to what the kernel is told or supports, it is the same as another case"
        }
        Ok(problem) => {
            let is_cut = problem.rows < wanted.rows || problem.cols < wanted.cols;
            let (source, inputs) = (Source::Generated(*blocks), *inputs);
            return found.cases.push(Case { runner, name: template.name, problem, source, inputs, seed, is_cut });
        }
        Err(reason) => reason,
    };
    found.skipped.push(Skipped::new(runner, &template.name, wanted, reason));
}

fn fitted(runner: &dyn Runner, template: &Template, tolerances: &Tolerances) -> Result<Problem, &'static str> {
    let is_beyond_f16 = template.blocks == Blocks::LargeScales || template.inputs == Inputs::Large;
    if is_beyond_f16 && tolerances.precision_of(runner, &template.problem).uses_f16() {
        return Err("its values are too large for a kernel that rounds to f16");
    }
    if !template.problem.formats().all(|format| template.blocks.suit(format)) {
        return Err("it is not known where the format keeps its scales");
    }
    if let Some(reason) = template.left_out {
        return Err(reason);
    }
    runner.adapt(template.problem).filter(Problem::has_whole_blocks).ok_or(Skipped::UNSUPPORTED_SHAPE)
}
