//! What our kernels and users' kernels have in common.

use std::sync::Arc;

use super::GpuError;
use super::compile::Slot;
use super::shader::Shader;
use crate::ops::layout::{Padding, Strides};
use crate::ops::{Limits, Problem};

pub trait Kernel: Sync {
    fn conventions(&self) -> Conventions;

    /// The dispatches that compute one part, in order.
    fn passes(&self, part: &Part) -> Result<Vec<Pass>, GpuError>;

    /// For [`Resource::Table`].
    fn tables(&self) -> &[Vec<u8>] {
        &[]
    }

    /// If its conventions say that it repacks: each [`Resource::Weights`], made from those that it would get otherwise.
    fn repack(&self, _: &Part, plain: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>, GpuError> {
        Ok(plain)
    }
}

/// What a kernel expects the host to have done to its data.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Conventions {
    pub padding: Padding,
    /// The gate and up matrices have a buffer each.
    pub separate_matrices: bool,
    /// The values are in the keys' buffer, after them.
    pub joined_values: bool,
    pub rotated_input: bool,
    pub input_type: InputType,
    /// Each token's input is followed by zeros up to a multiple of eight.
    pub padded_input: bool,
    /// Indices are i64, as ggml has those of `set_rows`.
    pub wide_indices: bool,
    pub repacks: bool,
    /// Its passes depend on [`Part::length`].
    pub takes_length: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum InputType {
    #[default]
    F32,
    F16,
    Q8_1,
}

/// As many rows of a problem as fit one binding, and where they lie in it.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// With the part's own number of rows.
    pub problem: Problem,
    pub limits: Limits,
    pub strides: Strides,
    pub value_strides: Strides,
    /// With joined values, from a key to its value.
    pub values_offset: usize,
    /// In floats.
    pub input_stride: usize,
    /// The keys that the first token sees, for a kernel that takes that. Each later token sees one more.
    pub length: usize,
    /// Whether it takes turns with a model's other kernels.
    pub is_in_model: bool,
}

impl Pass {
    /// `slot` is one that its shader uses, as the text has it.
    pub(super) fn resource_at(&self, slot: Slot) -> Resource {
        self.bindings.iter().find(|(known, _)| *known == slot).expect("each slot that a shader uses is bound").1
    }

    pub(super) fn binds(&self, resource: Resource) -> bool {
        self.bindings.iter().any(|(_, bound)| *bound == resource)
    }

    /// Fails if it is larger than an adapter takes.
    pub(super) fn grid(&self, limit: u32) -> Result<[u32; 3], GpuError> {
        checked_grid(self.groups, limit)
    }
}

pub(super) fn checked_grid(groups: [u64; 3], limit: u32) -> Result<[u32; 3], GpuError> {
    if groups.iter().any(|&count| count > limit.into()) {
        return Err(GpuError::GridTooLarge { groups, limit });
    }
    Ok(groups.map(|count| count as u32))
}

pub struct Pass {
    pub shader: Arc<Shader>,
    /// It may name slots that the shader does not use.
    pub bindings: Vec<(Slot, Resource)>,
    /// For [`Resource::Params`] and for push constants.
    pub params: Vec<u32>,
    pub groups: [u64; 3],
    /// What it needs of each [`Resource::Scratch`].
    pub scratch_bytes: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Params,
    /// The first is the weights, gate or keys; the second the up matrix or values.
    Weights(usize),
    Input,
    Indices,
    Mask,
    Sinks,
    Output,
    /// The format's table of points.
    Codebook,
    /// One of the kernel's own constant buffers.
    Table(usize),
    /// A buffer for one pass to leave results in for the next.
    Scratch(usize),
}
