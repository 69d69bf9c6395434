//! Which problems a run times.

use std::collections::BTreeMap;

use crate::arch::roles::{self, Role, is_read_by_row, is_routed};
use crate::format::{Format, registry};
use crate::gpu::{Activations, Kernel, Op, Problem};
use crate::model::{Model, Value};
use crate::verify::{Selection, from_model};

/// Rows and columns.
pub type Shape = (usize, usize);

/// The down, up and output matrices of an 8B Llama.
const MATVEC_SHAPES: [Shape; 3] = [(4096, 14336), (14336, 4096), (128_256, 4096)];
/// By default, these are the formats timed with several tokens too.
const SCALED_FORMATS: [&Format; 6] =
    [&registry::Q4_POLAR, &registry::Q4_K, &registry::Q6_K, &registry::Q4_0, &registry::Q8_0, &registry::F16];

/// What the user asked for. An empty list leaves the choice to us.
pub struct Request {
    pub selection: Selection,
    pub shapes: Vec<Shape>,
    pub tokens: Vec<usize>,
}

impl Request {
    /// The problems that `kernel` is timed on, and why any that were asked for are left out.
    pub fn problems(&self, kernel: &dyn Kernel, software: bool) -> (Vec<Problem>, Vec<String>) {
        let (mut problems, mut skipped) = (Vec::new(), Vec::new());
        for (format, op, activations) in self.combinations(kernel) {
            let shapes = if self.shapes.is_empty() { default_shapes(op, software) } else { self.shapes.clone() };
            for (index, &(rows, cols)) in shapes.iter().enumerate() {
                let scales =
                    op == Op::Matvec && index == 0 && self.shapes.is_empty() && SCALED_FORMATS.contains(&format);
                for tokens in self.token_counts(op, scales) {
                    let wanted = Problem { activations, tokens, ..Problem::new(op, format, rows, cols) };
                    // A kernel may choose the nearest shape that it has, unless one was asked for.
                    let is_as_asked = |problem: &Problem| {
                        (self.shapes.is_empty() || (problem.rows, problem.cols) == (rows, cols))
                            && (self.tokens.is_empty() || problem.tokens == tokens)
                    };
                    match kernel.adapt(wanted).filter(is_as_asked) {
                        _ if !format.fits_row(cols as u64) => {
                            skipped.push(format!(
                                "{format} is left out at {rows}x{cols}: its block is {} weights",
                                format.block_weights()
                            ));
                        }
                        Some(problem) if !problems.contains(&problem) => problems.push(problem),
                        None if op != Op::Scores || !self.selection.ops.is_empty() => {
                            skipped.push(format!(
                                "{} is left out: the kernel does not support {}",
                                wanted.label(),
                                wanted.describe_shape()
                            ));
                        }
                        _ => {}
                    }
                }
            }
        }
        skipped.dedup();
        (problems, skipped)
    }

    /// The products that a model does for each token, once each.
    pub fn problems_of(&self, model: &Model, kernel: &dyn Kernel) -> Vec<Problem> {
        let mut problems = Vec::new();
        let matrices = matrices_per_token(model);
        for (format, op, activations) in self.combinations(kernel).into_iter().filter(|(_, op, _)| *op == Op::Matvec) {
            for &(_, (rows, cols)) in matrices.keys().filter(|(name, _)| *name == format.name()) {
                let wanted = self.token_counts(op, false).into_iter().map(|tokens| Problem {
                    activations,
                    tokens,
                    ..Problem::new(op, format, rows, cols)
                });
                problems.extend(wanted.filter(|&problem| kernel.adapt(problem) == Some(problem)));
            }
        }
        problems
    }

    /// Where a kernel lacks the activations that were asked for, it is timed with what it has, and labelled so.
    fn combinations(&self, kernel: &dyn Kernel) -> Vec<(&'static Format, Op, Activations)> {
        let wanted =
            if self.selection.activations.is_empty() { &[Activations::F32][..] } else { &self.selection.activations };
        let mut all = Selection { activations: Vec::new(), ..self.selection.clone() }.within(kernel);
        all.retain(|&(format, op, kind)| {
            wanted.contains(&kind) || !wanted.iter().any(|&kind| kernel.implements(op, format, kind))
        });
        all.sort_by_key(|(_, op, _)| *op);
        all
    }

    fn token_counts(&self, op: Op, scales: bool) -> Vec<usize> {
        match op {
            Op::Dequant => vec![1],
            _ if !self.tokens.is_empty() => self.tokens.clone(),
            _ if scales => vec![1, 2, 4, 8],
            _ => vec![1],
        }
    }
}

fn default_shapes(op: Op, software: bool) -> Vec<Shape> {
    match (op, software) {
        (Op::Dequant, false) => vec![(4096, 4096)],
        (Op::Matvec, false) => MATVEC_SHAPES.into(),
        (Op::Swiglu, false) => vec![MATVEC_SHAPES[1]],
        (Op::Scores, false) => vec![(1 << 18, 128), (1 << 22, 128)],
        (Op::Scores, true) => vec![(4096, 128)],
        (_, true) => vec![(128, 4096)],
    }
}

/// How many times a token meets a matrix of each format and shape.
pub fn matrices_per_token(model: &Model) -> BTreeMap<(&'static str, Shape), u64> {
    let metadata = model.metadata();
    let architecture = metadata.architecture();
    let experts_used = metadata.get(&format!("{architecture}.expert_used_count")).and_then(Value::as_u64);
    let tied = roles::is_tied(model);

    let mut counts = BTreeMap::new();
    for tensor in from_model::operands(model, Op::Matvec).concat() {
        let name = tensor.name();
        if is_read_by_row(&name) && !(tied && Role::of(&name) == Role::Embedding) {
            continue;
        }
        let stacked: u64 = tensor.shape()[2..].iter().product();
        let shape = (tensor.shape()[1] as usize, tensor.row_length() as usize);
        *counts.entry((tensor.format().name(), shape)).or_default() +=
            experts_used.filter(|_| is_routed(&name)).unwrap_or(stacked).min(stacked);
    }
    counts
}
