//! The seeded cases of one op and format, and the groups of them that ops share.

use super::data::{Blocks, Inputs};
use super::problem::{Layout, Limits, Problem};
use crate::format::registry;

/// A prime, so that it is a multiple of no kernel's rows at once.
const ROWS: usize = 37;
/// Some kernels keep a block's index in 20 bits, or in a float.
const MANY_BLOCKS: usize = (1 << 20) + 4096;

/// That of the down matrix of Llama 3.1 405B.
const LONGEST_ROW: usize = 53_248;

pub struct Template {
    pub name: String,
    pub problem: Problem,
    pub blocks: Blocks,
    pub inputs: Inputs,
    /// Why it is not run here.
    pub left_out: Option<&'static str>,
}

/// What decides how far the cases go.
pub struct Reach<'a> {
    /// Whether full-size matrices would take too long.
    pub is_slow: bool,
    /// If each shape costs a slow compilation: a number that differs between formats, and chooses which few are tried.
    pub turn: Option<usize>,
    /// None where the runner splits and folds the work by limits of its own.
    pub limits: Option<Limits>,
    pub rows_to_overflow_grid: &'a dyn Fn(&Problem) -> Option<usize>,
}

pub struct Cases<'a> {
    /// What most cases vary. It has an odd number of blocks, so that rows start at every alignment that they can.
    pub(super) base: Problem,
    pub(super) reach: &'a Reach<'a>,
    found: Vec<Template>,
}

impl<'a> Cases<'a> {
    /// For the op, format and activations of `like`.
    pub fn of(like: &Problem, reach: &'a Reach<'a>) -> Vec<Template> {
        let mut cases = Self { base: base_of(like), reach, found: Vec::new() };
        like.op().operation().add_cases(&mut cases);
        cases.found
    }

    pub(super) fn add(&mut self, name: &str, problem: Problem, blocks: Blocks, inputs: Inputs) {
        self.found.push(Template::new(name.into(), problem, blocks, inputs));
    }

    pub(super) fn add_shape(&mut self, name: &str, problem: Problem) {
        self.add(name, problem, Blocks::Arbitrary, Inputs::Gaussian);
    }

    /// What a kernel does only at a model's size.
    pub(super) fn add_full_size(&mut self, name: &str, problem: Problem) {
        self.add_large(name, problem, self.reach.is_slow);
    }

    fn add_large(&mut self, name: &str, problem: Problem, is_too_slow: bool) {
        let (blocks, inputs) = (Blocks::Arbitrary, Inputs::OneGaussian);
        let left_out = is_too_slow.then_some("it is too large for a device this slow");
        self.found.push(Template { name: name.into(), problem, blocks, inputs, left_out });
    }

    /// Shapes that are slow to compile or run, and that formats handle alike. Where formats take turns, each has one in
    /// `period` of them.
    pub(super) fn add_in_turn(&mut self, period: usize, shapes: impl IntoIterator<Item = (String, Problem)>) {
        for (index, (name, problem)) in shapes.into_iter().filter(|(_, problem)| problem.has_whole_blocks()).enumerate()
        {
            let is_anothers = self.reach.turn.is_some_and(|turn| index % period != turn % period);
            let left_out =
                is_anothers.then_some("on a software adapter the formats take turns at it, unless it is named");
            self.found.push(Template { left_out, ..Template::new(name, problem, Blocks::Arbitrary, Inputs::Gaussian) });
        }
    }

    pub(super) fn add_kinds_of_blocks(&mut self) {
        for (name, blocks) in [
            ("realistic", Blocks::Realistic),
            ("arbitrary-bytes", Blocks::Arbitrary),
            ("zero-scales", Blocks::ZeroScales),
            ("subnormal-scales", Blocks::SubnormalScales),
            ("negative-scales", Blocks::NegativeScales),
            ("large-scales", Blocks::LargeScales),
        ] {
            self.add(name, self.base, blocks, Inputs::Gaussian);
        }
        let cols = if self.base.operation().reads_cache() { self.base.cols } else { 1024 };
        self.add("round-shape", Problem { rows: 64, cols, ..self.base }, Blocks::Realistic, Inputs::Gaussian);
    }

    /// `several` is the base with as many tokens as the op is good at.
    pub(super) fn add_kinds_of_inputs(&mut self, several: Problem) {
        self.add("large-activations", self.base, Blocks::Realistic, Inputs::Large);
        self.add("negative-activations", self.base, Blocks::Realistic, Inputs::Negative);
        self.add("zero-activations", several, Blocks::Realistic, Inputs::Zeros);
        // A dispatch for each column: fewer rows keep that short.
        if several.counts().batch != self.base.counts().batch {
            self.add("one-hot", Problem { rows: 7, ..self.base }, Blocks::Arbitrary, Inputs::OneHot);
        }
        let name = format!("one-hot-{}-tokens", several.counts().batch);
        self.add(&name, Problem { rows: 7, ..several }, Blocks::Arbitrary, Inputs::OneHot);
    }

    /// A block for each row, so that none hides beside a larger one.
    pub(super) fn add_every_code(&mut self, like: Problem) {
        let rows = match (like.format.scheme(), like.format.rotate_input) {
            (Some(_), _) => 769,
            (_, Some(_)) => 293,
            _ => 67,
        };
        self.add("every-code", Problem { rows, ..self.narrow(like) }, Blocks::EveryCode, Inputs::OneHot);
    }

    /// Three blocks in, as a view of a tensor would be. That is as unaligned as its fields allow.
    pub(super) fn unaligned(&self) -> Layout {
        let format = self.base.format;
        let extra = if format.block_bytes().is_multiple_of(4) && format.is_quantized() { 4 } else { 0 };
        Layout::at(3 * format.block_bytes() + extra)
    }

    pub(super) fn add_edges(&mut self) {
        self.add_shape("one-row", Problem { rows: 1, ..self.base });
        self.add_shape("unaligned-offset", Problem { layout: self.unaligned(), ..self.base });
    }

    pub(super) fn add_row_lengths(&mut self) {
        let (base, block) = (self.base, self.base.format.block_weights());
        self.add_shape("one-block", Problem { cols: block, ..base });
        self.add_shape("odd-blocks", Problem { rows: 5, cols: 67 * block, ..base });
        self.add("model-row", Problem { rows: 19, cols: 4096, ..base }, Blocks::Realistic, Inputs::Gaussian);
        self.add("long-row", Problem { rows: 11, cols: 14336, ..base }, Blocks::Realistic, Inputs::Gaussian);
        self.add_in_turn(7, [("longest-row".into(), Problem { rows: 3, cols: LONGEST_ROW, ..base })]);
    }

    /// Those that are whole blocks.
    pub(super) fn add_head_sizes(&mut self, sizes: &[usize]) {
        let base = self.base;
        self.add_in_turn(7, sizes.iter().map(|&cols| (format!("head-size-{cols}"), Problem { cols, ..base })));
    }

    /// Where that is slow, only the formats that make it a small matrix.
    pub(super) fn add_many_blocks(&mut self) {
        let (base, block) = (self.base, self.base.format.block_weights().max(32));
        let is_small =
            block == 32 && base.format.is_quantized() && (self.reach.turn.is_none() || *base.format == registry::Q4_0);
        let problem = Problem { rows: MANY_BLOCKS / (4096 / block), cols: 4096, ..base };
        self.add_large("many-blocks", problem, self.reach.is_slow && !is_small);
    }

    /// With `rows` and `groups`, our widest workgroups fold, and one for each row or block still fits.
    pub(super) fn add_limits(&mut self, rows: usize, groups: u32) {
        let (base, narrow) = (self.base, self.narrow(self.base));
        if let Some(limits) = self.reach.limits {
            let lowered_limits = Some(Limits { groups_per_dimension: groups, ..limits });
            self.add_shape("folded-grid", Problem { rows, lowered_limits, ..narrow });

            let bytes_per_row = base.weight_bytes().max(4 * base.output_floats()) / base.rows;
            let lowered_limits = Some(Limits { binding_bytes: 2048 + 100 * bytes_per_row.max(32), ..limits });
            self.add_shape("split-binding", Problem { rows: 239, lowered_limits, ..base });
        }
        if let Some(rows) = (self.reach.rows_to_overflow_grid)(&narrow) {
            self.add("many-workgroups", Problem { rows, ..narrow }, Blocks::Arbitrary, Inputs::OneGaussian);
        }
    }

    pub(super) fn narrow(&self, like: Problem) -> Problem {
        if like.operation().reads_cache() {
            like
        } else {
            Problem { cols: like.format.block_weights().max(32), ..like }
        }
    }
}

/// What most cases of an op, format and activations vary.
pub fn base_of(like: &Problem) -> Problem {
    let (op, block) = (like.op(), like.format.block_weights());
    let cols = if op.operation().reads_cache() { block.max(128) } else { 3 * block.max(32) };
    Problem { activations: like.activations, ..op.problem(like.format, ROWS, cols) }
}

impl Template {
    pub fn new(name: String, problem: Problem, blocks: Blocks, inputs: Inputs) -> Self {
        Self { name, problem, blocks, inputs, left_out: None }
    }
}
