//! Cases made of a model's own tensors.

use std::ops::Range;

use super::case::{Case, Cases, Selection, Source};
use super::data::Inputs;
use crate::arch::roles::up_for_gate;
use crate::gpu::{Kernel, Op, Problem};
use crate::model::{Model, Tensor};

/// Larger tensors become several cases, which bounds the memory and the length of a submission.
const MOST_WEIGHTS: usize = 1 << 22;
/// Longer rows, such as a whole flattened table, are not what these kernels are for.
const MOST_COLS: u64 = 1 << 20;

/// Every row of every matrix goes through each op. One-hot inputs take a dispatch for each column,
/// so they go through the first rows of one tensor of each format and width.
pub fn cases<'a>(model: &'a Model, kernel: &dyn Kernel, selection: &Selection, seed: u64) -> Cases<'a> {
    let (mut cases, mut left_out) = (Vec::new(), Vec::new());
    for (format, op, activations) in selection.within(kernel) {
        let mut widths_seen = Vec::new();
        for tensors in operands(model, op).into_iter().filter(|tensors| tensors[0].format() == format) {
            let (name, cols) = (tensors[0].name(), tensors[0].row_length() as usize);
            let all_rows = tensors[0].weights() as usize / cols;
            let mut add = |name: String, rows: Range<usize>, tokens, inputs| {
                let problem = Problem { activations, tokens, ..Problem::new(op, format, rows.len(), cols) };
                if let Some(problem) =
                    kernel.adapt(problem).filter(|adapted| (adapted.rows, adapted.cols) == (rows.len(), cols))
                {
                    cases.push(Case {
                        name,
                        problem,
                        source: Source::Tensors(model, tensors.clone(), rows),
                        inputs,
                        seed,
                    });
                } else {
                    left_out.push(format!("{}, case {name}", problem.label()));
                }
            };

            let step = (MOST_WEIGHTS / cols).max(1);
            for start in (0..all_rows).step_by(step) {
                let name = if all_rows > step { format!("{name}@{start}") } else { name.clone() };
                add(name, start..all_rows.min(start + step), 1, Inputs::Gaussian);
            }
            if op != Op::Dequant && !widths_seen.contains(&cols) {
                widths_seen.push(cols);
                add(format!("{name}@one-hot"), 0..all_rows.min(8), if cols <= 16384 { 8 } else { 1 }, Inputs::OneHot);
            }
        }
    }
    Cases { cases, left_out }
}

/// The model's matrices that an op applies to: each by itself, or gates with their up matrices.
pub fn operands(model: &Model, op: Op) -> Vec<Vec<&Tensor>> {
    let is_matrix =
        |tensor: &&Tensor| tensor.trimmed_shape().len() > 1 && tensor.weights() > 0 && tensor.row_length() <= MOST_COLS;
    let with_up = |gate| {
        let up = up_for_gate(model, gate)?;
        (up.format() == gate.format() && up.shape() == gate.shape()).then(|| vec![gate, up])
    };
    let matrices = model.tensors().iter().filter(is_matrix);
    match op {
        Op::Dequant | Op::Matvec => matrices.map(|tensor| vec![tensor]).collect(),
        Op::Swiglu => matrices.filter_map(with_up).collect(),
        // A file holds no key cache.
        Op::Scores => Vec::new(),
    }
}
