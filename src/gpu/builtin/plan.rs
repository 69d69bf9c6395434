//! Which shaders compute each op, with what constants, on what grid.

use super::step::{Params, Step};
use crate::format::Format;
use crate::format::cache_rule::CacheRule;
use crate::format::fields::half_offsets;
use crate::gpu::kernel::{Part, Resource};
use crate::gpu::preprocess::ShaderVariant;
use crate::gpu::tuning::{Flash, Hardware, Tuning, heads_at_once, heads_per_key, unit_weights};
use crate::ops::layout::Strides;
use crate::ops::shape::Scores;
use crate::ops::{InputPrecision, OpShape};

macro_rules! op_file {
    ($name:literal) => {
        include_str!(concat!("../../../shaders/ops/", $name, ".wgsl"))
    };
}
pub(super) use op_file;

pub const PREPARED_INPUT: Resource = Resource::Scratch(2);
const PREPARE_THREADS: usize = 64;
/// Of `set_rows`. A quad for each is the largest block of a cache.
const SPAN_THREADS: usize = 32;

#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub part: &'a Part,
    pub hardware: Hardware,
    pub tuning: Tuning,
}

impl Plan<'_> {
    pub fn steps(&self) -> Vec<Step> {
        let problem = &self.part.problem;
        let mut steps = match problem.shape {
            OpShape::Dequant(_) => vec![self.decoding(
                op_file!("dequant"),
                problem.rows * problem.cols,
                Strides { row: 0, matrix: 0, ..self.part.strides },
            )],
            OpShape::GetRows(shape) => {
                vec![self.decoding(op_file!("get_rows"), problem.cols, self.part.strides).across(shape.tokens)]
            }
            OpShape::Matvec(shape) => vec![self.row_sums(op_file!("matvec"), 1, shape.tokens)],
            OpShape::Swiglu(shape) => vec![self.row_sums(op_file!("swiglu"), 2, shape.tokens)],
            OpShape::Experts(shape) if self.groups_lines(shape) => return self.tiled(),
            OpShape::Experts(shape) => vec![self.row_sums(op_file!("experts"), 1, 1).across(shape.tokens * shape.used)],
            OpShape::Scores(shape) => vec![self.scores(shape)],
            OpShape::Matmul(_) => return self.tiled(),
            OpShape::Attention(shape) => match Flash::of(problem, self.hardware, self.tuning.flash) {
                Some(flash) => return self.attention_on_cores(shape, flash),
                None => return self.attention(shape),
            },
            OpShape::SetRows(shape) => return vec![self.set_rows().across(shape.tokens)],
        };
        if let Some(before) = self.preparing() {
            steps[0].input = PREPARED_INPUT;
            steps.insert(0, before);
        }
        steps
    }

    /// Of runs of `cols` weights.
    fn decoding(&self, file: &'static str, cols: usize, strides: Strides) -> Step {
        let format = self.part.problem.format;
        let (units, threads) = (cols.div_ceil(unit_weights(format)), self.tuning.threads);
        let mut step = self.step(file, format, strides, (units * unit_weights(format) / 4).div_ceil(threads));
        (step.params.cols, step.params.units) = (cols as u32, units as u32);
        step.variant.flags.remove("RAGGED");
        let flags = [("DEQUANT", true), ("RAGGED", !cols.is_multiple_of(unit_weights(format)))];
        step.with(&[("THREADS", threads)], &flags)
    }

    fn row_sums(&self, file: &'static str, matrices: usize, tokens: usize) -> Step {
        let rows = self.tuning.rows;
        let step = self.product(file, self.part.problem.rows.div_ceil(rows));
        step.with(&[("TOKENS", tokens), ("MATRICES", matrices), ("SUMS", matrices * rows * tokens)], &[])
    }

    fn scores(&self, shape: Scores) -> Step {
        let (problem, tuning) = (&self.part.problem, self.tuning);
        let (heads, lanes) = (heads_at_once(problem), problem.cols / unit_weights(problem.format));
        let groups = problem.rows.div_ceil(tuning.threads / lanes * tuning.rows * tuning.batches);
        let constants = [("TOKENS", heads), ("LANES", lanes), ("BATCHES", tuning.batches)];
        self.product(op_file!("scores"), groups).with(&constants, &[]).across(shape.heads / heads)
    }

    fn set_rows(&self) -> Step {
        let (problem, format) = (&self.part.problem, self.part.problem.format);
        let (rule, level_count, has_listed_levels) = match format.cache_rule.expect("the op is defined only for these")
        {
            CacheRule::AsEncoder => unreachable!("qtool has no shaders for a format that it does not define"),
            CacheRule::Float => ("FLOAT", 1, false),
            CacheRule::Magnitude => ("MAGNITUDE", 255, false),
            CacheRule::Peak(count) => ("PEAK", count.into(), false),
            CacheRule::Range(count) => ("RANGE", count.into(), false),
            CacheRule::Refitted(levels) => ("REFITTED", levels.len(), true),
            CacheRule::RootMeanSquare(levels) => ("ROOT_MEAN_SQUARE", levels.len(), true),
            CacheRule::KeptNorm(levels) => ("KEPT_NORM", levels.len(), true),
        };
        // turbo3 has a copy of its scale in each of its parts.
        let scales = if has_listed_levels { half_offsets(format.fields, format.block_bytes()).len() } else { 1 };
        let constants = [
            ("THREADS", SPAN_THREADS),
            ("BOUNDARIES", level_count - 1),
            ("SCALE_STRIDE", format.block_bytes() / scales),
        ];
        let step = self.step(op_file!("set_rows"), format, self.part.strides, problem.cols.div_ceil(4 * SPAN_THREADS));
        step.with(&constants, &[("ENCODING", true), (rule, true), ("LISTED_LEVELS", has_listed_levels)])
    }

    /// The pass that rotates, rounds or reorders the inputs, if the op needs one.
    fn preparing(&self) -> Option<Step> {
        let (problem, tuning) = (&self.part.problem, self.tuning);
        let vectors = problem.operation().input_vectors();
        let quads = vectors * self.part.input_stride / 4;
        let int8 = problem.activations == InputPrecision::Int8;
        let unaligned = Strides { row: 1, ..self.part.strides };
        let with_format = |file| self.step(file, problem.format, unaligned, quads.div_ceil(PREPARE_THREADS));

        let mut step = if vectors == 0 {
            return None;
        } else if problem.format.rotate_input.is_some() {
            with_format(op_file!("rotate_inputs")).with(&[], &[("INT8", int8)])
        } else if int8 && !tuning.round_in_place {
            let variant =
                ShaderVariant { files: vec![op_file!("round_inputs")], unroll: true, ..ShaderVariant::default() };
            Step::new(variant, with_format("").params, (quads / 4).div_ceil(PREPARE_THREADS))
        } else if !int8 && tuning.transpose_inputs {
            with_format(op_file!("transpose_inputs"))
        } else {
            return None;
        };
        step.params.tokens = vectors as u32;
        Some(step.with(&[("THREADS", PREPARE_THREADS)], &[]))
    }

    /// An op built on `product.wgsl`.
    fn product(&self, file: &'static str, groups: usize) -> Step {
        let (problem, tuning) = (&self.part.problem, self.tuning);
        let (int8, is_rotated) = (problem.activations == InputPrecision::Int8, problem.format.rotate_input.is_some());
        let flags = [
            ("TRANSPOSED", !int8 && (tuning.transpose_inputs || is_rotated)),
            ("INT8", int8),
            ("STAGED_CODEBOOK", tuning.stage_codebook),
            ("ROUND_IN_PLACE", int8 && tuning.round_in_place && !is_rotated),
            ("CODES_AS_HALVES", !int8 && tuning.codes_as_halves && self.hardware.exact_f16),
        ];
        let step = self.step(file, problem.format, self.part.strides, groups);
        step.with(&[("THREADS", tuning.threads), ("ROWS", tuning.rows)], &flags)
    }

    /// An op's file joined to a format's.
    pub(super) fn step(&self, file: &'static str, format: &Format, strides: Strides, groups: usize) -> Step {
        let (problem, unit) = (&self.part.problem, unit_weights(format));
        // The lowest bit of every offset and stride together is their alignment.
        let addresses = problem.layout.offset | self.part.values_offset | strides.row | strides.matrix;
        let block_step = format.bytes_for(unit.max(format.block_weights()));
        let constants = [
            ("BLOCK_WEIGHTS", format.block_weights()),
            ("BLOCK_BYTES", format.block_bytes()),
            ("QUADS", unit / 4),
            ("RUN", unit / 8),
            ("ALIGNMENT", 1 << (addresses | block_step | 16).trailing_zeros()),
        ];
        let decoder = format.shader.expect("only formats with a shader are implemented").source;
        let variant =
            ShaderVariant { files: vec![decoder, file], unroll: !self.hardware.software, ..ShaderVariant::default() };
        let params = Params {
            rows: problem.rows as u32,
            cols: problem.cols as u32,
            units: problem.cols.div_ceil(unit) as u32,
            offset: problem.layout.offset as u32,
            row_stride: strides.row as u32,
            matrix_stride: strides.matrix as u32,
            input_stride: (self.part.input_stride / 4) as u32,
            tokens: problem.counts().batch as u32,
            heads_per_key: heads_per_key(problem) as u32,
            per_token: problem.counts().lines_each as u32,
            ..Params::default()
        };
        let flags = [("EXACT_F16", self.hardware.exact_f16), ("RAGGED", !problem.cols.is_multiple_of(unit))];
        Step::new(variant, params, groups).with(&constants, &flags)
    }
}
