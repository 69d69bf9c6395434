//! What a manifest says of its kernel: which problems it handles, how precisely, and with what exceptions.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use super::schema::{Binding, Contents, Manifest};
use super::variables::{Expression, Variable};
use crate::base::text::distinct;
use crate::format::Format;
use crate::gpu::{Conventions, InputType, Part, split};
use crate::ops::{Feature, InputPrecision, Layout, Limits, Op, OpShape, Operation, Precision, Problem, Spacing};

const LARGEST_OFFSET: usize = 1 << 20;
/// A stride shows only with several lines.
const TOKENS_WITH_GAPS: usize = 3;

impl Manifest {
    pub fn implements(&self, op: Op, format: &'static Format, activations: InputPrecision) -> bool {
        self.ops.contains(&op)
            && self.formats.contains(&format)
            && activations == self.activations.unwrap_or(InputPrecision::F32)
    }

    /// A shader has one that it is told about.
    pub fn has_feature(&self, feature: Feature) -> bool {
        let is_implied = match feature {
            Feature::Mask => self.binds(Contents::Mask) || self.features.contains(&Feature::MaskBiases),
            Feature::MaskBiases => false,
            Feature::Sinks => self.binds(Contents::Sinks),
            Feature::Softcap => self.uses(&[Variable::Softcap]),
            Feature::ValueSize => self.uses(&[Variable::ValueSize]),
        };
        is_implied || self.features.contains(&feature)
    }

    /// The widths that it is meant for.
    pub fn subgroup_range(&self) -> RangeInclusive<u32> {
        self.min_subgroup_size..=self.max_subgroup_size.unwrap_or(u32::MAX)
    }

    pub fn precision_for(&self, problem: &Problem) -> Precision {
        self.precision.unwrap_or(match self.conventions().input_type {
            InputType::F32 => Precision::of(problem.activations),
            InputType::F16 => Precision::F16,
            InputType::Q8_1 => Precision::Q8,
        })
    }

    pub fn repacks(&self) -> bool {
        self.bindings().any(Binding::is_repacked)
    }

    pub fn table_files(&self) -> Vec<&String> {
        distinct(self.bindings().filter_map(|binding| binding.file.as_ref()))
    }

    pub fn conventions(&self) -> Conventions {
        let types = [(Contents::InputF16, InputType::F16), (Contents::InputQ8_1, InputType::Q8_1)];
        Conventions {
            padding: self.padding.map(|padding| (padding.after.into(), padding.bytes.into())),
            separate_matrices: self.binds(Contents::Up),
            rotated_input: self.binds(Contents::RotatedInput),
            input_type: types
                .into_iter()
                .find(|(form, _)| self.binds(*form))
                .map_or(InputType::F32, |(_, found)| found),
            wide_indices: self.binds(Contents::IndicesI64),
            repacks: self.repacks(),
            takes_length: self.uses(&[Variable::Length]),
            ..Conventions::default()
        }
    }

    pub fn adapt(&self, problem: Problem) -> Option<Problem> {
        if problem
            .counts()
            .value_format
            .is_some_and(|values| values != problem.format && !self.value_formats.contains(&values))
        {
            return None;
        }
        let shapes = &self.shapes;
        let problem = Problem {
            rows: nearest(problem.rows, &shapes.rows),
            cols: nearest(problem.cols, &shapes.cols),
            ..self.simplify(problem)
        };
        // Most conditions ask for round sizes, so a case is tried at those before it is given up. Rows only
        // grow: the cases with many are there to pass a limit.
        let rounded = |size: usize, listed: &[NonZeroU32]| -> Vec<_> {
            let steps = if listed.is_empty() { 0..=14 } else { 0..=0 };
            steps.map(|step| size.next_multiple_of(1 << step)).collect()
        };
        let mut all_cols = rounded(problem.cols, &shapes.cols);
        if shapes.cols.is_empty() {
            all_cols.extend((5..=14).rev().map(|step| 1 << step).filter(|&cols| cols < problem.cols));
        }
        let input_block = if self.conventions().input_type == InputType::Q8_1 { 32 } else { 1 };
        let all_rows = &rounded(problem.rows, &shapes.rows);
        let sizes =
            all_cols.into_iter().flat_map(|cols| all_rows.iter().map(move |&rows| Problem { rows, cols, ..problem }));
        sizes
            .filter(|problem| {
                problem.has_whole_blocks() && problem.is_within_limits() && problem.cols.is_multiple_of(input_block)
            })
            .find(|problem| self.allows(problem))
    }

    pub fn uses(&self, variables: &[Variable]) -> bool {
        let mut expressions = self.steps.iter().flat_map(|step| step.expressions());
        expressions.any(|expression| variables.iter().any(|&variable| expression.uses(variable)))
    }

    /// Drops what the kernel is not told about, and so cannot be expected to handle. A harness is told all but the layout.
    fn simplify(&self, mut problem: Problem) -> Problem {
        use Variable::*;
        let knows = |variables: &[Variable]| self.command.is_some() || self.uses(variables);
        let (is_per_token, layout) = (self.has_dispatch_per_token(), self.layout_for(&problem));
        let least_batch = if layout.views == Layout::at(0).views { 1 } else { TOKENS_WITH_GAPS };
        problem.layout = layout;

        let is_attention = matches!(problem.shape, OpShape::Attention(_));
        // Except in attention, `heads` is another name for the batch.
        let knows_batch = is_per_token || knows(&[Tokens]) || !is_attention && knows(&[Heads]);
        let batch = nearest(if knows_batch { problem.counts().batch.max(least_batch) } else { 1 }, &self.shapes.tokens);
        problem = problem.with_batch(batch.min(problem.operation().most_tokens()));
        match &mut problem.shape {
            OpShape::Experts(shape) if !knows(&[ExpertsUsed]) => shape.used = 1,
            OpShape::Scores(shape) => {
                let finds_key_head = knows(&[KeyHeads, KeyHead]) || is_per_token && knows(&[WeightOffset]);
                if !finds_key_head || !shape.is_sound() {
                    shape.key_heads = 1;
                }
            }
            OpShape::Attention(shape) => {
                if !knows(&[Heads]) {
                    shape.heads = 1;
                }
                if !knows(&[KeyHeads, KeyHead]) || !shape.is_sound() {
                    shape.key_heads = 1;
                }
            }
            _ => {}
        }
        if !self.uses(&[MaxGroups]) || !self.shapes.rows.is_empty() {
            problem.lowered_limits = None;
        }
        problem
    }

    /// The cases whose weights are a view have every other operand as a view too, if the kernel is told its stride.
    fn layout_for(&self, problem: &Problem) -> Layout {
        use Variable::*;
        let (wanted, takes_any_rows) = (problem.layout, !self.repacks());
        let spacing = |(stride, offset)| {
            let is_cache = stride == OutputStride && problem.operation().writes_cache();
            match (wanted.offset > 0 && !is_cache && self.uses(&[stride]), self.uses(&[offset])) {
                (false, _) => Spacing::Dense,
                (true, false) => Spacing::Gaps,
                (true, true) => Spacing::GapsAndOffset,
            }
        };
        let views = [
            (InputStride, InputOffset),
            (OutputStride, OutputOffset),
            (IndexStride, IndexOffset),
            (MaskStride, MaskOffset),
        ]
        .map(spacing);
        let (has_offset, has_stride) =
            (takes_any_rows && self.uses(&[WeightOffset]), takes_any_rows && self.uses(&[RowStride]));
        let has_other_gaps =
            views != Layout::at(0).views && (problem.counts().matrices == 1 || self.uses(&[MatrixStride]));
        Layout {
            offset: if has_offset && wanted.offset > 0 { self.offset_for(problem) } else { 0 },
            interleaved: self.interleaved_heads || wanted.interleaved && has_stride,
            row_gap: has_stride && (wanted.row_gap || has_other_gaps),
            views,
        }
    }

    /// The problem's, unless the kernel is told it in larger units with no remainder: then whole blocks that those divide.
    fn offset_for(&self, problem: &Problem) -> usize {
        let block = problem.format.block_bytes() + self.padding.map_or(0, |padding| padding.bytes.into());
        // One whole block stays one when it is padded, and keeps its alignment.
        let offset = if self.padding.is_some() { block } else { problem.layout.offset };
        let Some(part) = self.whole(problem) else { return offset };
        let divisors = self
            .steps
            .iter()
            .flat_map(|step| &step.params)
            .flat_map(|word| word.divisors(Variable::WeightOffset, &|variable| variable.value(&part, 0)));
        let divisors: Vec<_> = divisors.collect();
        let divides = |offset: &usize| {
            let is_exact = |divisor: i64| (*offset as i64).checked_rem(divisor).is_none_or(|remainder| remainder == 0);
            divisors.iter().all(|&(divisor, _)| divisors.contains(&(divisor, true)) || is_exact(divisor))
        };
        [offset].into_iter().chain((3 * block..LARGEST_OFFSET).step_by(block)).find(divides).unwrap_or(0)
    }

    pub fn whole(&self, problem: &Problem) -> Option<Part> {
        let unlimited = Limits { binding_bytes: usize::MAX / 2, groups_per_dimension: 65_535 };
        Some(split(unlimited, &Problem { lowered_limits: None, ..*problem }, self.conventions()).ok()?[0].1)
    }

    fn allows(&self, problem: &Problem) -> bool {
        self.whole(problem).is_none_or(|whole| may_hold(self.shapes.when.as_ref(), &whole))
    }
}

/// A condition that cannot be evaluated rules nothing out, so that a mistake cannot pass for a success.
pub fn may_hold(condition: Option<&Expression>, part: &Part) -> bool {
    condition.is_none_or(|it| it.evaluate(&|variable| variable.value(part, 0)).map_or(true, |value| value.is_true()))
}

fn nearest(wanted: usize, allowed: &[NonZeroU32]) -> usize {
    allowed.iter().map(|size| size.get() as usize).min_by_key(|size| size.abs_diff(wanted)).unwrap_or(wanted)
}
