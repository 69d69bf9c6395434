//! Which problems a run times.

use super::key::Key;
use crate::format::{Format, registry};
use crate::ops::{InputPrecision, Op, Problem, is_common};
use crate::runner::{Origin, Runner};
use crate::verify::Selection;

/// Rows and columns.
pub type Shape = (usize, usize);

/// What the user asked for. An empty list leaves the choice to us.
pub struct Catalogue {
    pub selection: Selection,
    pub shapes: Vec<Shape>,
    pub tokens: Vec<usize>,
    /// Whether to leave most out, where the choice is ours.
    pub is_quick: bool,
}

/// What generating spends most of its time on, and what reading a prompt does.
pub(super) fn typical_products(is_slow: bool) -> [Problem; 2] {
    [(Op::Matvec, 1), (Op::Matmul, 512)].map(|(op, tokens)| {
        let (rows, cols) = op.operation().bench_shapes(is_slow).pop().expect("every op has a shape");
        op.problem(&registry::Q4_K, rows, cols).with_batch(tokens)
    })
}

/// Whether a report on the whole card has it: every format's product at one shape, and all else for the common formats and the caches.
pub(super) fn is_in_report(problem: &Problem, is_slow: bool) -> bool {
    let [generating, _] = typical_products(is_slow);
    let is_typical = (problem.op(), problem.rows, problem.cols) == (generating.op(), generating.rows, generating.cols);
    is_typical || is_common(problem.format) || problem.operation().reads_cache()
}

impl Catalogue {
    /// The problems that `runner` is timed on, and why any that were asked for are left out.
    pub fn problems(&self, runner: &dyn Runner, is_slow: bool) -> (Vec<Problem>, Vec<String>) {
        let (mut problems, mut skipped) = (Vec::new(), Vec::new());
        let (is_op_named, has_shapes) = (!self.selection.ops.is_empty(), !self.shapes.is_empty());
        for (format, op, activations) in self.combinations(runner) {
            let shapes = if has_shapes { self.shapes.clone() } else { op.operation().bench_shapes(is_slow) };
            for (index, &(rows, cols)) in shapes.iter().enumerate() {
                let base = op.problem(format, rows, cols);
                let least = base.operation().bench_problem(base, is_slow);
                for tokens in self.token_counts(runner, op, format, (!has_shapes).then_some(index)) {
                    let wanted = Problem { activations, ..least.with_batch(tokens) };
                    // A kernel may choose the nearest shape that it has, unless one was asked for.
                    let is_as_asked = |problem: &Problem| {
                        (!has_shapes || (problem.rows, problem.cols) == (rows, cols))
                            && (self.tokens.is_empty() || problem.counts().batch == tokens)
                    };
                    let is_possible = wanted.is_within_limits();
                    match runner.adapt(wanted).filter(|problem| is_possible && is_as_asked(problem)) {
                        _ if op.operation().reads_cache()
                            && !is_op_named
                            && (cols > 512 || !wanted.has_whole_blocks()) => {}
                        _ if !wanted.has_whole_blocks() => skipped.push(format!(
                            "{format} is left out at {rows}x{cols}: its block is {} weights",
                            format.block_weights()
                        )),
                        Some(problem) if !problems.contains(&problem) => problems.push(problem),
                        None if is_op_named || is_possible && !op.operation().reads_cache() => skipped.push(format!(
                            "{} is left out: the kernel does not support {}",
                            wanted.label(),
                            wanted.describe_shape()
                        )),
                        _ => {}
                    }
                }
            }
        }
        skipped.dedup();
        problems.retain(|problem| self.has_time_for(&Key::of(&runner.about().name, problem)));
        (problems, skipped)
    }

    /// Whether nothing that the user has asked for rules a case out.
    pub fn selects(&self, key: &Key) -> bool {
        fn allows<T>(wanted: &[T], is_it: impl Fn(&T) -> bool) -> bool {
            wanted.is_empty() || wanted.iter().any(is_it)
        }
        let Selection { formats, ops, activations } = &self.selection;
        allows(formats, |format| format.name() == key.format)
            && allows(ops, |op| op.name() == key.op)
            && allows(activations, |kind| kind.name() == key.activations)
            && allows(&self.shapes, |&(rows, cols)| (rows as u64, cols as u64) == (key.rows, key.cols))
            && allows(&self.tokens, |&tokens| tokens as u64 == key.tokens)
            && self.has_time_for(key)
    }

    /// A quick run has each format's product for one token at one shape, and one format's for a prompt.
    fn has_time_for(&self, key: &Key) -> bool {
        let Selection { formats, ops, .. } = &self.selection;
        let is_like = |problem: &Problem| {
            let usual = Key::of("", problem);
            key.op == usual.op
                && (!self.shapes.is_empty() || key.shape() == usual.shape())
                && (!self.tokens.is_empty() || key.tokens == usual.tokens)
        };
        let is_quick = |is_slow| {
            let [generating, reading] = typical_products(is_slow);
            is_like(&generating)
                || is_like(&reading) && (!formats.is_empty() || key.format == reading.format.name())
                || !ops.is_empty() && [generating, reading].iter().all(|problem| problem.op().name() != key.op)
        };
        !self.is_quick || !key.is_ours() && !key.is_ggml() || is_quick(false) || is_quick(true)
    }

    /// Those of a model's problems that are selected, with each of the runner's activations.
    pub fn among(&self, problems: &[Problem], runner: &dyn Runner) -> Vec<Problem> {
        let of_kind = |(format, op, activations): (&'static Format, Op, InputPrecision)| {
            let alike = problems.iter().filter(move |problem| (problem.format, problem.op()) == (format, op));
            alike.map(move |problem| Problem { activations, ..*problem })
        };
        self.combinations(runner)
            .into_iter()
            .flat_map(of_kind)
            .filter(|&problem| runner.adapt(problem) == Some(problem))
            .collect()
    }

    /// The same problem for another runner, with the same activations if it has them.
    pub fn beside(runner: &dyn Runner, problem: &Problem) -> Option<Problem> {
        let kinds = [problem.activations, InputPrecision::F32];
        let activations = kinds.into_iter().find(|&kind| runner.implements(problem.op(), problem.format, kind))?;
        Some(Problem { activations, ..*problem }).filter(|&problem| runner.adapt(problem) == Some(problem))
    }

    /// Where a kernel lacks the activations that were asked for, it is timed with what it has, and labelled so.
    fn combinations(&self, runner: &dyn Runner) -> Vec<(&'static Format, Op, InputPrecision)> {
        let asked = &self.selection.activations;
        let wanted = if asked.is_empty() { &InputPrecision::ALL[..] } else { asked };
        let mut all = Selection { activations: Vec::new(), ..self.selection.clone() }.within(runner);
        all.retain(|&(format, op, kind)| {
            wanted.contains(&kind) || !wanted.iter().any(|&kind| runner.implements(op, format, kind))
        });
        all.sort_by_key(|(_, op, _)| *op);
        all
    }

    /// None where a run leaves the format out by default.
    fn token_counts(&self, runner: &dyn Runner, op: Op, format: &Format, nth_shape: Option<usize>) -> Vec<usize> {
        let is_named = !self.selection.formats.is_empty() || matches!(runner.about().origin, Origin::Manifest(_));
        let is_usual = op.operation().is_timed_by_default(format) && (format.can_encode() || format.is_for_caches());
        match op.operation().most_tokens() {
            _ if !is_named && !is_usual => Vec::new(),
            1 => vec![1],
            _ if self.tokens.is_empty() => op.operation().bench_tokens(format, nth_shape),
            _ => self.tokens.clone(),
        }
    }
}
