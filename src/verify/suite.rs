//! The seeded cases, fitted to a runner.

use super::case::{Case, Cases, Selection, Skipped, Source};
use super::tolerance::Tolerances;
use crate::format::Format;
use crate::ops::Problem;
use crate::ops::cases::{self, Reach, Template};
use crate::ops::data::{Blocks, Inputs};
use crate::runner::{Origin, Runner};

pub fn cases<'a>(runner: &'a dyn Runner, selection: &Selection, tolerances: &Tolerances, seed: u64) -> Cases<'a> {
    let (about, mut found) = (runner.about(), Cases::default());
    for (format, op, activations) in selection.within(runner) {
        // Our kernels are compiled for each number of tokens.
        let compiles_slowly = about.adapter.is_software() && about.origin == Origin::Own;
        let turn = Format::all().position(|known| known == format).unwrap_or(0) + (seed % 6) as usize;
        let reach = Reach {
            is_slow: about.adapter.is_slow(),
            turn: compiles_slowly.then_some(turn),
            limits: runner.limits(),
            rows_to_overflow_grid: &|problem| runner.rows_to_overflow_grid(problem),
        };
        let mut added = Vec::new();
        for template in cases::Cases::of(&Problem { activations, ..op.problem(format, 1, 1) }, &reach) {
            let Template { ref name, blocks, inputs, .. } = template;
            match fitted(runner, &template, tolerances) {
                // A duplicate would overstate the coverage.
                Ok(problem) if added.contains(&(problem, blocks, inputs)) => {
                    let reason = "fitted to what the kernel is told or supports, it is the same as another case";
                    found.skipped.push(Skipped::new(runner, name, &template.problem, reason));
                }
                Ok(problem) => {
                    added.push((problem, blocks, inputs));
                    let (name, source) = (template.name, Source::Generated(blocks));
                    found.cases.push(Case { runner, name, problem, source, inputs, seed });
                }
                Err(reason) => found.skipped.push(Skipped::new(runner, name, &template.problem, reason)),
            }
        }
    }
    found
}

fn fitted(runner: &dyn Runner, template: &Template, tolerances: &Tolerances) -> Result<Problem, &'static str> {
    let is_beyond_f16 = template.blocks == Blocks::LargeScales || template.inputs == Inputs::Large;
    if is_beyond_f16 && tolerances.precision_of(runner, &template.problem).uses_f16() {
        return Err("its values are too large for a kernel that rounds to f16");
    }
    if template.is_too_slow {
        return Err("it is too large for a device this slow");
    }
    runner.adapt(template.problem).filter(Problem::has_whole_blocks).ok_or(Skipped::UNSUPPORTED_SHAPE)
}
