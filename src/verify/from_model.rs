//! Cases made of a model's own tensors.

use super::case::{Case, Cases, Selection, Skipped, Source};
use crate::arch::roles::{is_read_by_row, is_routed, up_for_gate};
use crate::model::{Model, Tensor};
use crate::ops::data::Inputs;
use crate::ops::{Counts, InModel, Problem};
use crate::runner::Runner;

/// Larger tensors become several cases, which bounds the memory and the length of a submission.
const MOST_WEIGHTS: usize = 1 << 22;
/// Longer rows, such as a whole flattened table, are not what these kernels are for.
const MOST_COLS: u64 = 1 << 20;
const EXPERTS_AT_ONCE: usize = 4;

/// Every row of every matrix goes through each op. What takes a dispatch for each column, or much arithmetic for each
/// weight, goes through the first rows of one tensor of each format and width.
pub fn cases<'a>(model: &'a Model, runner: &'a dyn Runner, selection: &Selection, seed: u64) -> Cases<'a> {
    let mut found = Cases::default();
    for (format, op, activations) in selection.within(runner) {
        let mut widths_seen = Vec::new();
        for tensors in
            operands(model, op.operation().in_model()).into_iter().filter(|tensors| tensors[0].format() == format)
        {
            let (name, cols) = (tensors[0].name(), tensors[0].row_length() as usize);
            let least = Problem { activations, ..op.problem(format, 1, cols) };
            let mut add = |name: String, wanted: Problem, starts, inputs| {
                let has_same_weights =
                    |problem: &Problem| problem.weight_bytes() == wanted.weight_bytes() && problem.cols == cols;
                match runner.adapt(wanted).filter(has_same_weights) {
                    Some(problem) => {
                        found.cases.push(Case {
                            runner,
                            name,
                            problem,
                            source: Source::Tensors(model, starts),
                            inputs,
                            seed,
                            is_cut: false,
                        });
                    }
                    None => found.skipped.push(Skipped::new(runner, &name, &wanted, Skipped::UNSUPPORTED_SHAPE)),
                }
            };

            let (pieces, is_first) = (pieces(&tensors, &least), !widths_seen.contains(&cols));
            widths_seen.push(cols);
            let count = if least.operation().flop(&least).is_none() { pieces.len() } else { is_first.into() };
            for (problem, starts) in pieces.iter().take(count) {
                let name = if pieces.len() > 1 { format!("{name}@{}", starts[0].1) } else { name.clone() };
                add(name, *problem, starts.clone(), Inputs::Gaussian);
            }
            if is_first && least.input_floats() > 0 {
                let ((first, starts), tokens) =
                    (&pieces[0], if cols <= 16384 { least.counts().batch.max(8) } else { 1 });
                add(
                    format!("{name}@one-hot"),
                    Problem { rows: first.rows.min(8), ..first.with_batch(tokens) },
                    starts.clone(),
                    Inputs::OneHot,
                );
            }
        }
    }
    found
}

/// Problems that cover the tensors between them, each with the row at which its matrices start.
fn pieces<'a>(tensors: &[&'a Tensor], least: &Problem) -> Vec<(Problem, Vec<(&'a Tensor, usize)>)> {
    let (in_model, all_rows) = (least.operation().in_model(), tensors[0].weights() as usize / least.cols);
    let matrix_rows = if in_model == InModel::StacksOfExperts { tensors[0].shape()[1] as usize } else { all_rows };
    let most_rows = if in_model == InModel::Tables { least.operation().most_tokens() } else { usize::MAX };
    let step = (MOST_WEIGHTS / least.cols).clamp(1, most_rows);

    let (firsts, mut pieces): (Vec<_>, _) = ((0..all_rows).step_by(matrix_rows).collect(), Vec::new());
    for firsts in firsts.chunks(EXPERTS_AT_ONCE) {
        for start in (0..matrix_rows).step_by(step) {
            let of_tensor = |&tensor| firsts.iter().map(move |first| (tensor, first + start));
            let (starts, rows): (Vec<_>, _) =
                (tensors.iter().flat_map(of_tensor).collect(), step.min(matrix_rows - start));
            let batch = if in_model == InModel::Tables { rows } else { least.counts().batch };
            let counts = Counts { batch, matrices: starts.len(), lines_each: firsts.len(), value_format: None };
            pieces.push((Problem { rows, ..least.with_counts(counts) }, starts));
        }
    }
    pieces
}

/// The model's tensors that an op applies to: each by itself, or gates with their up matrices.
pub fn operands(model: &Model, which: InModel) -> Vec<Vec<&Tensor>> {
    let is_matrix =
        |tensor: &&Tensor| tensor.trimmed_shape().len() > 1 && tensor.weights() > 0 && tensor.row_length() <= MOST_COLS;
    let operands = |tensor| match which {
        InModel::EachMatrix => Some(vec![tensor]),
        InModel::Tables => is_read_by_row(&Tensor::name(tensor)).then(|| vec![tensor]),
        InModel::StacksOfExperts => is_routed(&tensor.name()).then(|| vec![tensor]),
        InModel::GatesWithUps => {
            let up = up_for_gate(model, tensor)?;
            (up.format() == tensor.format() && up.shape() == tensor.shape()).then(|| vec![tensor, up])
        }
        InModel::Nothing => None,
    };
    model.tensors().iter().filter(is_matrix).filter_map(operands).collect()
}
