//! The cases that run when no model is given.

use super::case::{Case, Cases, Selection, Source};
use super::data::{Blocks, Inputs};
use crate::format::Format;
use crate::gpu::{Gpu, Kernel, Layout, Limits, Op, Problem};

/// A prime, so that it is a multiple of no kernel's rows at once.
const ROWS: usize = 37;

pub fn cases(gpu: &Gpu, kernel: &dyn Kernel, selection: &Selection, seed: u64) -> Cases<'static> {
    let mut suite = Suite { gpu, kernel, seed, found: Cases::default(), added: Vec::new() };
    for (format, op, activations) in selection.within(kernel) {
        // An odd number of blocks, so that rows start at every alignment that they can.
        let cols = if op == Op::Scores { 128usize } else { 3 * format.block_weights().max(32) };
        let base =
            Problem { activations, ..Problem::new(op, format, ROWS, cols.next_multiple_of(format.block_weights())) };
        suite.added.clear();
        suite.add_data_cases(base);
        suite.add_shape_cases(base);
        suite.add_limit_cases(base);
    }
    suite.found
}

struct Suite<'a> {
    gpu: &'a Gpu,
    kernel: &'a dyn Kernel,
    seed: u64,
    found: Cases<'static>,
    added: Vec<(Problem, Blocks, Inputs)>,
}

impl Suite<'_> {
    /// A kernel may adapt a case into one that is there already; then it would only claim more than it shows.
    fn add(&mut self, name: &str, problem: Problem, blocks: Blocks, inputs: Inputs) {
        let adapted = self.kernel.adapt(problem).filter(|problem| problem.format.fits_row(problem.cols as u64));
        if adapted.is_none() {
            self.found.left_out.push(format!("{}, case {name}", problem.label()));
        }
        if let Some(problem) = adapted.filter(|&problem| !self.added.contains(&(problem, blocks, inputs))) {
            self.added.push((problem, blocks, inputs));
            self.found.cases.push(Case {
                name: name.into(),
                problem,
                source: Source::Generated(blocks),
                inputs,
                seed: self.seed,
            });
        }
    }

    fn add_shape(&mut self, name: &str, problem: Problem) {
        self.add(name, problem, Blocks::Arbitrary, Inputs::Gaussian);
    }

    fn add_data_cases(&mut self, base: Problem) {
        for (name, blocks) in [
            ("realistic", Blocks::Realistic),
            ("arbitrary-bytes", Blocks::Arbitrary),
            ("zero-scales", Blocks::ZeroScales),
            ("subnormal-scales", Blocks::SubnormalScales),
            ("negative-scales", Blocks::NegativeScales),
            ("large-scales", Blocks::LargeScales),
        ] {
            self.add(name, base, blocks, Inputs::Gaussian);
        }
        let round = Problem { rows: 64, cols: if base.op == Op::Scores { base.cols } else { 1024 }, ..base };
        self.add("round-shape", round, Blocks::Realistic, Inputs::Gaussian);
        if base.op != Op::Dequant {
            self.add("large-activations", base, Blocks::Realistic, Inputs::Large);
            // A dispatch for each column: fewer rows keep that short.
            let base = Problem { rows: 7, ..base };
            self.add("one-hot", base, Blocks::Arbitrary, Inputs::OneHot);
            let key_heads = if base.op == Op::Scores { 2 } else { 1 };
            self.add("one-hot-8-tokens", Problem { tokens: 8, key_heads, ..base }, Blocks::Arbitrary, Inputs::OneHot);
        }
    }

    fn add_shape_cases(&mut self, base: Problem) {
        let (block_weights, block_bytes) = (base.format.block_weights(), base.format.block_bytes());
        // Three blocks in, as a view of a tensor would be. That is as unaligned as its fields allow.
        let offset = 3 * block_bytes + if block_bytes % 4 == 0 && base.format.is_quantized() { 4 } else { 0 };
        let unaligned = Layout { offset, ..Layout::default() };
        self.add_shape("one-row", Problem { rows: 1, ..base });
        self.add_shape("unaligned-offset", Problem { layout: unaligned, ..base });

        if base.op == Op::Scores {
            let interleaved = Layout { interleaved: true, ..unaligned };
            self.add_shape("many-keys", Problem { rows: 1543, ..base });
            self.add_shape("head-size-256", Problem { cols: 256, ..base });
            self.add("one-hot-256", Problem { cols: 256, ..base }, Blocks::Arbitrary, Inputs::OneHot);
            self.add_shape("several-heads", Problem { tokens: 3, key_heads: 3, ..base });
            self.add_shape("token-stride", Problem { tokens: 3, key_heads: 3, layout: interleaved, ..base });
            self.add_shape("grouped-heads", Problem { tokens: 16, key_heads: 2, layout: interleaved, ..base });
            self.add_shape(
                "grouped-heads-256",
                Problem { cols: 256, tokens: 6, key_heads: 2, layout: interleaved, ..base },
            );
            return;
        }
        self.add_shape("one-block", Problem { cols: block_weights, ..base });
        self.add_shape("odd-blocks", Problem { rows: 5, cols: 67 * block_weights, ..base });
        self.add("model-row", Problem { rows: 19, cols: 4096, ..base }, Blocks::Realistic, Inputs::Gaussian);
        self.add("long-row", Problem { rows: 11, cols: 14336, ..base }, Blocks::Realistic, Inputs::Gaussian);
        if base.op == Op::Dequant {
            return;
        }
        // Our kernels are compiled for each number of tokens, which is slow on a software adapter. There,
        // each format has one besides 1 and 8, and the formats have them all between them.
        let is_slow = self.gpu.info.is_software() && self.kernel.is_builtin();
        let turn = Format::all().position(|format| format == base.format).unwrap_or(0) + (self.seed % 6) as usize;
        for tokens in
            (2..=8).filter(|&tokens| !is_slow || tokens == 8 || base.op == Op::Matvec && tokens == 2 + turn % 6)
        {
            self.add_shape(&format!("{tokens}-tokens"), Problem { tokens, cols: 2304, ..base });
        }
        // Kernels divide their work by the size of the matrix.
        for (name, rows, cols) in
            [("down-matrix", 4099, 14336), ("up-matrix", 14339, 4096), ("output-matrix", 32771, 4096)]
        {
            if !self.gpu.info.is_software() {
                self.add(name, Problem { rows, cols, ..base }, Blocks::Arbitrary, Inputs::OneGaussian);
            }
        }
    }

    fn add_limit_cases(&mut self, base: Problem) {
        let gpu = self.gpu;
        let lowered = |binding_bytes, groups_per_dimension| Some(Limits { binding_bytes, groups_per_dimension });
        let narrow = Problem {
            cols: if base.op == Op::Scores { base.cols } else { base.format.block_weights().max(32) },
            ..base
        };

        // Enough rows that our widest workgroups fold, and few enough that one for each row or block still fits.
        let (rows, groups) = match base.op {
            Op::Scores => (20_011, 150),
            Op::Dequant => (22_000 / narrow.cols + 1, 40),
            Op::Matvec | Op::Swiglu => (139, 12),
        };
        self.add_shape(
            "folded-grid",
            Problem { rows, lowered_limits: lowered(gpu.limits.binding_bytes, groups), ..narrow },
        );

        let three_parts = 2048 + 100 * (base.matrices() * base.row_bytes()).max(4 * base.outputs_per_row()).max(32);
        self.add_shape(
            "split-binding",
            Problem { rows: 239, lowered_limits: lowered(three_parts, gpu.limits.groups_per_dimension), ..base },
        );

        if let Some(rows) = self.kernel.rows_to_overflow_grid(gpu, &narrow) {
            self.add("many-workgroups", Problem { rows, ..narrow }, Blocks::Arbitrary, Inputs::OneGaussian);
        }
    }
}
