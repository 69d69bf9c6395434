//! The dispatches of `attention`: chunks of keys, and then their join.

use super::plan::{Plan, op_file};
use super::step::{Params, Step};
use crate::format::Format;
use crate::gpu::tuning::{Flash, heads_at_once, most_seen, sums_in_halves, unit_weights};
use crate::ops::layout::Strides;
use crate::ops::shape::{Attention, Mask};

const JOIN_THREADS: usize = 256;
/// So few are joined by a thread for each quad of a head.
const FEW_CHUNKS: usize = 8;

impl Plan<'_> {
    pub(super) fn attention(&self, shape: Attention) -> Vec<Step> {
        let (part, problem) = (self.part, &self.part.problem);
        let (heads, lines) = (heads_at_once(problem), shape.tokens * shape.heads);
        let chunk = self.tuning.chunk(problem, self.hardware);
        let chunks = most_seen(&shape, problem.rows).div_ceil(chunk);
        let is_one_pass = problem.format == shape.value_format && shape.value_size.is_none();

        let half = |(format, cols): (&'static Format, usize), strides, does_keys, does_values| {
            let mut step = self.over_chunks(op_file!("attention"), shape, (format, cols), strides, chunks);
            if !is_one_pass {
                step.scratch_bytes = step.scratch_bytes.max(lines * chunks * (16 * chunk / heads + 16));
            }
            let constants =
                [("THREADS", self.tuning.threads), ("ROWS", self.tuning.rows), ("TOKENS", heads), ("CHUNK", chunk)];
            let flags =
                [("KEYS", does_keys), ("VALUES", does_values), ("HALF_SUMS", sums_in_halves(problem, self.hardware))];
            step.with(&constants, &flags).across(lines / heads)
        };
        let (keys, values) = ((problem.format, problem.cols), (shape.value_format, problem.value_cols()));
        let join = self.join(shape, chunks);
        if is_one_pass {
            vec![half(keys, part.strides, true, true), join]
        } else {
            vec![half(keys, part.strides, true, false), half(values, part.value_strides, false, true), join]
        }
    }

    pub(super) fn attention_on_cores(&self, shape: Attention, flash: Flash) -> Vec<Step> {
        let (problem, Flash { cores, keys, .. }) = (&self.part.problem, flash);

        let constants = [
            ("THREADS", flash.threads()),
            ("KEYS", keys),
            ("HEAD_SQUARES", problem.cols / cores.side),
            ("KEY_SQUARES", keys / cores.side),
            ("LINE_SQUARES", 16 / cores.side),
            ("OWN_QUADS", keys / 4 / (cores.subgroup / 16)),
            ("UNITS_EACH", (keys * problem.cols / unit_weights(problem.format)).div_ceil(flash.threads())),
        ];
        let (file, row_type) = (op_file!("attention_cores"), (problem.format, problem.cols));
        let mut step = self.over_chunks(file, shape, row_type, self.part.strides, flash.chunks);
        let tiles = (shape.tokens * shape.heads / shape.key_heads).div_ceil(flash.lines);
        (step.params.tiles, step.params.tile_lines) = (tiles as u32, flash.lines as u32);
        vec![step.with(&constants, &[]).on(cores).across(tiles * shape.key_heads), self.join(shape, flash.chunks)]
    }

    fn over_chunks(
        &self,
        file: &'static str,
        shape: Attention,
        (format, cols): (&Format, usize),
        strides: Strides,
        chunks: usize,
    ) -> Step {
        let (problem, step) = (&self.part.problem, self.step(file, format, strides, chunks));
        let [window, period] = shape.band(problem.rows).map(|keys| keys as u32);
        let params = Params {
            values_offset: self.part.values_offset as u32,
            scale: (problem.cols as f32).sqrt().recip(),
            softcap: shape.softcap as f32,
            has_mask: (shape.mask != Mask::Causal && !shape.is_banded()).into(),
            window,
            period,
            chunks: chunks as u32,
            ..step.params
        };
        let scratch_bytes = shape.tokens * shape.heads * chunks * (4 * problem.value_cols() + 16);
        let constants = [("HEAD_QUADS", problem.value_cols() / 4), ("LANES", cols / unit_weights(format))];
        // A software adapter would take longer to compile both variants than to run the longer.
        let is_adjusted = shape.softcap > 0 || params.has_mask != 0 || self.hardware.software;
        let flags = [("CODES_AS_HALVES", self.hardware.exact_f16), ("ADJUSTED", is_adjusted)];
        Step { params, scratch_bytes, ..step }.with(&constants, &flags)
    }

    fn join(&self, shape: Attention, chunks: usize) -> Step {
        let (quads, strides) = (self.part.problem.value_cols() / 4, Strides { row: 1, ..self.part.strides });
        let (threads, loads) = match chunks {
            // It would take longer to compile both than to run either. This one is small, and still shares the chunks out.
            _ if self.hardware.software => (quads.next_power_of_two().max(64), 2),
            ..=FEW_CHUNKS => (quads.next_power_of_two().max(32), 2),
            _ => (JOIN_THREADS, 8),
        };
        let mut step = self.step(op_file!("join_chunks"), shape.value_format, strides, 1);
        step.params.chunks = chunks as u32;
        step.with(&[("THREADS", threads), ("LOADS", loads), ("HEAD_QUADS", quads)], &[("SINKS", shape.has_sinks)])
            .across(shape.tokens * shape.heads)
    }
}
