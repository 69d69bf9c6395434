//! Moving lines of bytes to and from buffers. All threads fill the staging memory.

use rayon::prelude::*;
use wgpu::{BufferUsages, MapMode};

use super::staging::{STAGING_BYTES, new_upward};
use super::{Buffer, Workspace};
use crate::base::lock::locked;
use crate::gpu::GpuError;
use crate::gpu::device::{Submission, lost};

/// What is worth a thread's while.
const TASK_BYTES: usize = 1 << 18;
const SMALL_BYTES: usize = 1 << 19;

pub struct Reading<'a> {
    workspace: &'a Workspace,
    buffer: wgpu::Buffer,
    copied: Submission,
}

impl Workspace {
    /// Writes `lines` end to end, from byte `start`. None is longer than the first, or than 32 MiB, and all but the last
    /// are whole words.
    pub fn upload(&self, lines: &[&[u8]], to: &Buffer, mut start: usize) {
        let Some(line_bytes) = lines.first().map(|line| line.len().max(1)) else { return };
        self.attempt(|| {
            self.flush();
            // The staging memory may still be in use, and for so little it is not worth waiting for.
            if lines.len() * line_bytes <= SMALL_BYTES {
                let mut bytes = lines.concat();
                bytes.resize(bytes.len().next_multiple_of(4), 0);
                self.gpu.queue.write_buffer(to.handle(), start as u64, &bytes);
                return Ok(());
            }
            for lines in lines.chunks((STAGING_BYTES / line_bytes).max(1)) {
                let (buffer, last_use) = locked(&self.staging.up).pop_front().unwrap_or_else(|| new_upward(&self.gpu));
                self.gpu.map(&buffer, MapMode::Write, last_use)?;
                let mut mapped = buffer.get_mapped_range_mut(..).map_err(lost)?;
                let mut rest = mapped.slice(..);
                let places = Vec::from_iter(lines.iter().map_while(|line| rest.split_off(..line.len())));
                let pairs = places.into_par_iter().zip(lines).with_min_len(TASK_BYTES.div_ceil(line_bytes));
                pairs.for_each(|(mut place, line)| place.copy_from_slice(line));
                drop(mapped);
                buffer.unmap();
                let bytes = lines.iter().map(|line| line.len()).sum::<usize>().next_multiple_of(4);
                let copied = self.gpu.submit(|encoder| {
                    encoder.copy_buffer_to_buffer(&buffer, 0, to.handle(), start as u64, bytes as u64);
                });
                locked(&self.staging.up).push_back((buffer, copied));
                start += bytes;
            }
            Ok(())
        });
    }

    /// Fills `lines`, which are of one length, from the buffer's start. This is where any earlier failure shows.
    pub fn download(&self, from: &Buffer, lines: &mut [&mut [f32]]) -> Result<(), GpuError> {
        let line_bytes = lines.first().map_or(0, |line| size_of_val(*line)).max(4);
        self.attempt(|| {
            let new = || self.gpu.buffer_for(BufferUsages::MAP_READ | BufferUsages::COPY_DST, STAGING_BYTES);
            let (staging, mut start) = (locked(&self.staging.down).pop().unwrap_or_else(new), 0);
            self.flush();
            for lines in lines.chunks_mut((STAGING_BYTES / line_bytes).max(1)) {
                let bytes = (lines.len() * line_bytes) as u64;
                let copied =
                    self.gpu.submit(|encoder| encoder.copy_buffer_to_buffer(from.handle(), start, &staging, 0, bytes));
                self.gpu.map(&staging, MapMode::Read, copied)?;
                let mapped = staging.get_mapped_range(..bytes).map_err(lost)?;
                let pairs = lines.par_iter_mut().zip(mapped.par_chunks(line_bytes));
                pairs.with_min_len(TASK_BYTES.div_ceil(line_bytes)).for_each(|(line, bytes)| {
                    bytemuck::cast_slice_mut(line).copy_from_slice(bytes);
                });
                drop(mapped);
                staging.unmap();
                start += bytes;
            }
            locked(&self.staging.down).push(staging);
            Ok(())
        });
        self.check()
    }

    /// A few words, to a buffer's start. What was queued before still sees the old ones.
    pub fn write(&self, to: &Buffer, words: &[u32]) {
        self.flush();
        self.attempt(|| {
            self.gpu.queue.write_buffer(to.handle(), 0, bytemuck::cast_slice(words));
            Ok(())
        });
    }

    /// Copies a small buffer as it will be after the work so far. More work can be submitted before that is waited for.
    pub fn start_reading(&self, from: &Buffer) -> Reading<'_> {
        let bytes = 4 * from.words();
        let (buffer, mut copied) = (self.gpu.buffer_for(BufferUsages::MAP_READ | BufferUsages::COPY_DST, bytes), None);
        self.flush();
        self.attempt(|| {
            copied =
                self.gpu.submit(|encoder| encoder.copy_buffer_to_buffer(from.handle(), 0, &buffer, 0, bytes as u64));
            Ok(())
        });
        Reading { workspace: self, buffer, copied }
    }
}

impl Reading<'_> {
    /// This is where any earlier failure shows.
    pub fn wait(self) -> Result<Vec<u32>, GpuError> {
        let (workspace, mut words) = (self.workspace, Vec::new());
        workspace.attempt(|| {
            workspace.gpu.map(&self.buffer, MapMode::Read, self.copied)?;
            words = bytemuck::pod_collect_to_vec(&self.buffer.get_mapped_range(..).map_err(lost)?);
            Ok(())
        });
        workspace.check().map(|()| words)
    }
}
