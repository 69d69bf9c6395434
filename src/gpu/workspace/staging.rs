//! The memory that transfers go through. It is kept, since pinning it takes longer than filling it.

use std::collections::VecDeque;
use std::sync::Mutex;

use wgpu::BufferUsages;

use crate::gpu::Gpu;
use crate::gpu::device::Submission;

pub const STAGING_BYTES: usize = 32 << 20;

/// A transfer takes a buffer out while it works, so that several threads' transfers overlap.
pub struct Staging {
    /// Each with its last use, the earliest first. One is filled while another is copied from.
    pub up: Mutex<VecDeque<(wgpu::Buffer, Submission)>>,
    pub down: Mutex<Vec<wgpu::Buffer>>,
}

impl Staging {
    pub fn new(gpu: &Gpu) -> Self {
        Self { up: Mutex::new([new_upward(gpu), new_upward(gpu)].into()), down: Mutex::default() }
    }
}

pub fn new_upward(gpu: &Gpu) -> (wgpu::Buffer, Submission) {
    (gpu.buffer_for(BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC, STAGING_BYTES), None)
}
