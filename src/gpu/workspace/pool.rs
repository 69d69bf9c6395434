//! Buffers that are used again once they are dropped. Dispatches run in order, so that is safe while some are queued.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::base::lock::locked;
use crate::gpu::Gpu;

/// By size.
#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<HashMap<u64, Vec<wgpu::Buffer>>>>);

pub struct Buffer {
    handle: wgpu::Buffer,
    /// What was asked for. It may have more.
    bytes: usize,
    pool: Pool,
}

impl Pool {
    pub fn take(&self, gpu: &Gpu, bytes: usize) -> Buffer {
        // Eight sizes to an octave waste little, and let an expert reuse the buffers of the one before.
        let size = bytes
            .max(1)
            .next_multiple_of((bytes.next_power_of_two() / 16).max(256))
            .min(gpu.limits.binding_bytes / 16 * 16);
        let free = locked(&self.0).get_mut(&(size as u64)).and_then(Vec::pop);
        Buffer { handle: free.unwrap_or_else(|| gpu.buffer(size)), bytes, pool: self.clone() }
    }

    pub fn free_bytes(&self) -> u64 {
        locked(&self.0).iter().map(|(size, buffers)| size * buffers.len() as u64).sum()
    }

    pub fn clear(&self) {
        locked(&self.0).clear();
    }
}

impl Buffer {
    pub(super) fn handle(&self) -> &wgpu::Buffer {
        &self.handle
    }

    /// No more than were asked for, in whole quads, so that the interpreter shows an overrun.
    pub fn words(&self) -> usize {
        self.bytes.next_multiple_of(16) / 4
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        locked(&self.pool.0).entry(self.handle.size()).or_default().push(self.handle.clone());
    }
}
