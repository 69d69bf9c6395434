//! One dispatch of one of our shaders, before it is compiled.

use bytemuck::{Pod, Zeroable};

use crate::gpu::kernel::Resource;
use crate::gpu::preprocess::ShaderVariant;
use crate::gpu::tuning::Cores;

/// The twin of `Params` in `shaders/common/params.wgsl`, which describes the fields.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Params {
    pub rows: u32,
    pub cols: u32,
    pub units: u32,
    pub offset: u32,
    pub row_stride: u32,
    pub matrix_stride: u32,
    pub input_stride: u32,
    pub tokens: u32,
    pub heads_per_key: u32,
    pub per_token: u32,
    pub values_offset: u32,
    pub scale: f32,
    pub softcap: f32,
    pub has_mask: u32,
    pub window: u32,
    pub period: u32,
    pub chunks: u32,
    pub tiles: u32,
    pub tile_lines: u32,
    pub grid_width: u32,
}

pub struct Step {
    pub variant: ShaderVariant,
    pub params: Params,
    /// Workgroups along the rows, which are folded, and across heads, tokens or experts.
    pub groups: (usize, usize),
    pub input: Resource,
    pub scratch_bytes: usize,
}

impl Step {
    pub fn new(variant: ShaderVariant, params: Params, groups: usize) -> Self {
        Self { variant, params, groups: (groups, 1), input: Resource::Input, scratch_bytes: 0 }
    }

    pub fn on(self, cores: Cores) -> Self {
        self.with(&[("SIDE", cores.side), ("SUBGROUP", cores.subgroup)], &[("SMALL_SQUARES", cores.side == 8)])
    }

    pub fn across(self, count: usize) -> Self {
        Self { groups: (self.groups.0, count), ..self }
    }

    pub fn with(mut self, constants: &[(&'static str, usize)], flags: &[(&'static str, bool)]) -> Self {
        self.variant.constants.extend(constants);
        self.variant.flags.extend(flags.iter().filter_map(|&(flag, set)| set.then_some(flag)));
        self
    }
}
