//! What our kernels and users' kernels have in common.

use std::sync::Arc;

use super::compile::{Pipeline, Slot};
use super::{Activations, Gpu, GpuError, Limits, Op, Problem};
use crate::format::Format;

pub trait Kernel: Sync {
    /// For reports.
    fn name(&self) -> &str;

    /// Ours are compiled for each shape, and without wgpu's bounds checks and loop counters.
    fn is_builtin(&self) -> bool {
        false
    }

    fn implements(&self, op: Op, format: &'static Format, activations: Activations) -> bool;

    /// The nearest problem that the kernel claims to handle, if there is one.
    fn adapt(&self, problem: Problem) -> Option<Problem>;

    fn conventions(&self) -> Conventions;

    /// The dispatches that compute one part, in order.
    fn passes(&self, gpu: &Gpu, part: &Part) -> Result<Vec<Pass>, GpuError>;

    /// How many rows it takes for this problem to need more than one dimension's worth of workgroups,
    /// if that is worth running at full size.
    fn rows_to_overflow_grid(&self, gpu: &Gpu, problem: &Problem) -> Option<usize>;
}

/// What a kernel expects the host to have done to its data.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Conventions {
    /// Zeros to insert in every block: after which byte, and how many.
    pub padding: Option<(usize, usize)>,
    /// The gate and up matrices have a buffer each.
    pub separate_matrices: bool,
    pub rotated_input: bool,
    /// Each token's input is followed by zeros up to a multiple of eight.
    pub padded_input: bool,
}

/// As many rows of a problem as fit one binding, and where they lie in it.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// With the part's own number of rows.
    pub problem: Problem,
    pub limits: Limits,
    /// These three are in bytes, padding included.
    pub block_bytes: usize,
    pub row_stride: usize,
    pub matrix_stride: usize,
    /// In floats.
    pub input_stride: usize,
}

pub struct Pass {
    pub(super) pipeline: Arc<Pipeline>,
    /// It may name slots that the pipeline does not use.
    pub(super) bindings: Vec<(Slot, Resource)>,
    /// For [`Resource::Params`] and for push constants.
    pub(super) params: Vec<u32>,
    pub(super) push_constant_words: usize,
    pub(super) groups: [u64; 3],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Params,
    /// The buffer of weights; with separate matrices, that of this matrix.
    Weights(usize),
    Input,
    Output,
    /// The format's table of points.
    Codebook,
    /// One of three buffers, each as large as the input, for one pass to leave results in for the next.
    Scratch(usize),
}
