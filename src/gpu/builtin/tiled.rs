//! The dispatches of `matmul`, and of `experts` on a prompt.

use super::plan::{PREPARED_INPUT, Plan, op_file};
use super::step::{Params, Step};
use crate::gpu::preprocess::ShaderVariant;
use crate::gpu::tuning::{Tile, unit_weights};
use crate::ops::layout::Strides;
use crate::ops::shape::Experts;
use crate::ops::{InputPrecision, Op};

/// With fewer lines for each expert, reading it again for each is the faster.
const LINES_TO_GROUP: usize = 8;
/// Grouping keeps two words for each in workgroup memory.
const MOST_GROUPED_EXPERTS: usize = 2000;
const GROUP_THREADS: usize = 256;

impl Plan<'_> {
    pub(super) fn groups_lines(&self, shape: Experts) -> bool {
        let is_worth_it = match self.part.problem.activations {
            InputPrecision::F16 => true,
            InputPrecision::F32 => {
                !self.hardware.software && shape.tokens * shape.used >= LINES_TO_GROUP * shape.experts
            }
            InputPrecision::Int8 => false,
        };
        is_worth_it && shape.experts <= MOST_GROUPED_EXPERTS
    }

    pub(super) fn tiled(&self) -> Vec<Step> {
        let (problem, counts) = (&self.part.problem, self.part.problem.counts());
        let (tile, lines) = (Tile::of(problem, self.hardware, self.tuning.tile), counts.batch * counts.lines_each);
        if problem.op() == Op::Matmul {
            return vec![self.order_inputs(), self.multiply_tiles(tile, lines.div_ceil(tile.tokens))];
        }
        // Each expert's last tile may be all but empty.
        let tiles = lines.min(lines / tile.tokens + counts.matrices);
        let main = self.multiply_tiles(tile, tiles).with(&[], &[("GROUPED", true)]);
        let variant = ShaderVariant { files: vec![op_file!("group_lines")], ..ShaderVariant::default() };
        let grouping = Step { scratch_bytes: 4 * tiles * (2 + tile.tokens), ..Step::new(variant, main.params, 1) };
        let constants = [("THREADS", GROUP_THREADS), ("EXPERTS", counts.matrices), ("TILE_TOKENS", tile.tokens)];
        vec![self.order_inputs(), grouping.with(&constants, &[]), main]
    }

    fn order_inputs(&self) -> Step {
        let problem = &self.part.problem;
        let step = self.step(op_file!("order_inputs"), problem.format, Strides { row: 1, ..self.part.strides }, 1);
        let flags = [
            ("SCALED", problem.activations == InputPrecision::F16),
            ("HALVES", self.hardware.cores_for(problem).is_some()),
        ];
        let scratch_bytes = 4 * problem.counts().batch * self.part.input_stride.next_multiple_of(16);
        Step { scratch_bytes, ..step }
            .with(&[("THREADS", if self.hardware.software { 32 } else { 256 })], &flags)
            .across(problem.counts().batch)
    }

    fn multiply_tiles(&self, tile: Tile, tiles: usize) -> Step {
        let (problem, cores) = (&self.part.problem, self.hardware.cores_for(&self.part.problem));
        let (threads, side) = (tile.threads(cores), cores.map_or(1, |cores| cores.side));
        let (file, piece) = if cores.is_some() { (op_file!("matmul_cores"), 8) } else { (op_file!("matmul"), 4) };
        let constants = [
            ("THREADS", threads),
            ("TILE_ROWS", tile.rows),
            ("TILE_TOKENS", tile.tokens),
            ("DEPTH", tile.depth),
            ("SLICES", tile.slices),
            ("AHEAD", tile.ahead),
            ("RESULTS_EACH", (side * side).div_ceil(tile.slices * cores.map_or(1, |cores| cores.subgroup))),
            ("OWN_DEPTH", tile.depth / tile.slices / side),
            ("OWN_ROWS", tile.own_rows / side),
            ("OWN_TOKENS", tile.own_tokens / side),
            ("PIECE", piece),
            ("UNITS_EACH", (tile.rows * tile.depth / unit_weights(problem.format)).div_ceil(threads)),
            ("PIECES_EACH", (tile.tokens * tile.depth / piece).div_ceil(threads)),
        ];
        let is_f16 = problem.activations == InputPrecision::F16;
        let flags = [
            ("CODES_AS_HALVES", self.hardware.exact_f16),
            ("SCALED", is_f16),
            ("F16_OPERANDS", is_f16 && cores.is_none()),
        ];
        let step = self.step(file, problem.format, self.part.strides, problem.rows.div_ceil(tile.rows) * tiles);
        let step = Step { input: PREPARED_INPUT, params: Params { tiles: tiles as u32, ..step.params }, ..step };
        cores.into_iter().fold(step.with(&constants, &flags), Step::on)
    }
}
