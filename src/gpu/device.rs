//! An open adapter: buffers, submission, and turning wgpu's failures into errors.

use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use wgpu::{BufferUsages, ErrorFilter, Features};

use super::adapter::{Adapter, AdapterInfo};
use super::{GpuError, unchecked};
use crate::base::patience::Patience;
use crate::base::text::printable;
use crate::ops::Limits;

/// None if the submission failed, which `guarded` reports.
pub(super) type Submission = Option<wgpu::SubmissionIndex>;

#[derive(Clone)]
pub struct Gpu {
    pub info: AdapterInfo,
    pub limits: Limits,
    /// Of the largest cooperative matrices that it has of f16 with f32 sums.
    pub(super) square_side: Option<usize>,
    pub(super) is_nvidia: bool,
    /// Empty if the backend does not say.
    pub(super) pci_bus_id: String,
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    /// Why the device cannot be used any more.
    lost: Arc<OnceLock<GpuError>>,
    /// For each wait, and each shader that is compiled.
    pub patience: Patience,
}

/// Its PCI vendor id.
const NVIDIA: u32 = 0x10de;

const FOR_MATRIX_CORES: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX
    .union(Features::SHADER_F16)
    .union(Features::SUBGROUP)
    .union(Features::SUBGROUP_BARRIER);

/// Our kernels need none of these. They are for the matrix cores, for timing, and for users' kernels.
const WANTED_FEATURES: Features = FOR_MATRIX_CORES
    .union(Features::TIMESTAMP_QUERY)
    .union(Features::IMMEDIATES)
    .union(Features::SHADER_I16)
    .union(Features::SHADER_F64)
    .union(Features::SHADER_INT64);

impl Gpu {
    pub fn open(adapter: Adapter) -> Result<Self, GpuError> {
        let (features, limits) = (adapter.handle.features() & WANTED_FEATURES, adapter.handle.limits());
        Self::open_with(adapter, features, limits)
    }

    pub(super) fn open_with(adapter: Adapter, features: Features, limits: wgpu::Limits) -> Result<Self, GpuError> {
        // Shaders address bytes with a u32.
        let binding_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31) as usize;
        // Some adapters allow more than 65,535, but a kernel that relies on it is not portable.
        let groups_per_dimension = limits.max_compute_workgroups_per_dimension.min(65_535);
        let has_squares = |side: &u32| {
            use wgpu::CooperativeScalarType::{F16, F32};
            adapter.handle.cooperative_matrix_properties().iter().any(|shape| {
                [shape.m_size, shape.n_size, shape.k_size] == [*side; 3] && (shape.ab_type, shape.cr_type) == (F16, F32)
            })
        };
        let square_side = [16, 8].into_iter().find(has_squares).filter(|_| features.contains(FOR_MATRIX_CORES));
        let descriptor = wgpu::DeviceDescriptor {
            required_features: features,
            required_limits: limits,
            // SAFETY: this accepts that wgpu may have bugs in cooperative matrices, the one such feature asked for.
            #[expect(unsafe_code)]
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let opened = unchecked::open(&adapter.handle, &descriptor)
            .map_or_else(|| pollster::block_on(adapter.handle.request_device(&descriptor)), Ok);
        let (device, queue) = opened.map_err(|error| GpuError::Open(error.to_string()))?;

        let cause = Arc::new(OnceLock::new());
        let (on_loss, on_error) = (Arc::clone(&cause), Arc::clone(&cause));
        device
            .set_device_lost_callback(move |reason, message| drop(on_loss.set(lost(format!("{reason:?} {message}")))));
        // By default, an error outside `guarded` would panic.
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| drop(on_error.set(lost(error)))));
        let limits = Limits { binding_bytes, groups_per_dimension };
        Ok(Self {
            info: adapter.info,
            limits,
            square_side: square_side.map(|side| side as usize),
            is_nvidia: adapter.handle.get_info().vendor == NVIDIA,
            pci_bus_id: adapter.handle.get_info().device_pci_bus_id,
            device,
            queue,
            lost: cause,
            patience: Patience::ENDLESS,
        })
    }

    /// Runs `work`, and reports what wgpu objected to meanwhile on this thread.
    pub(super) fn guarded<T>(&self, work: impl FnOnce() -> Result<T, GpuError>) -> Result<T, GpuError> {
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let result = work();
        // Running out of memory comes first: it makes invalid objects, and so validation errors too.
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        match (self.lost.get(), errors.first()) {
            (_, Some(wgpu::Error::OutOfMemory { .. })) => Err(GpuError::OutOfMemory),
            (Some(error), _) => Err(error.clone()),
            (None, Some(error)) => Err(GpuError::Rejected(error.to_string().trim().to_owned())),
            (None, None) => result,
        }
    }

    /// A zeroed buffer for kernels to use.
    pub(super) fn buffer(&self, bytes: usize) -> wgpu::Buffer {
        let usage = BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.buffer_for(usage, bytes)
    }

    pub(super) fn buffer_for(&self, usage: BufferUsages, bytes: usize) -> wgpu::Buffer {
        let size = bytes.max(1).next_multiple_of(16) as u64;
        self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    }

    pub(super) fn buffer_with(&self, contents: &[u8]) -> wgpu::Buffer {
        let buffer = self.buffer(contents.len());
        self.queue.write_buffer(&buffer, 0, contents);
        buffer
    }

    pub(super) fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) -> Submission {
        // lavapipe blocks in a submission until the one before has run, and that wait could not be given up.
        if self.info.is_software() {
            self.wait(None).ok()?;
        }
        let mut encoder = self.device.create_command_encoder(&Default::default());
        record(&mut encoder);
        self.queue.submit([encoder.finish()])
    }

    pub(super) fn wait(&self, submission: Submission) -> Result<(), GpuError> {
        let polled = self.wait_for(|slice| {
            match self.device.poll(wgpu::PollType::Wait { submission_index: submission.clone(), timeout: Some(slice) })
            {
                Err(wgpu::PollError::Timeout) => None,
                polled => Some(polled),
            }
        });
        polled?.map(drop).map_err(lost)
    }

    /// Once its patience has run out, the device is not used again.
    pub(super) fn wait_for<T>(&self, poll: impl FnMut(Duration) -> Option<T>) -> Result<T, GpuError> {
        if let Some(error @ GpuError::Abandoned(_)) = self.lost.get() {
            return Err(error.clone());
        }
        self.patience.wait(poll).map_err(|cause| {
            // Closing it would wait for the work that it is stuck in.
            std::mem::forget(self.clone());
            self.lost.get_or_init(|| GpuError::Abandoned(cause)).clone()
        })
    }

    /// A buffer's contents, once all that was submitted has run.
    pub(super) fn read(&self, buffer: &wgpu::Buffer) -> Result<Vec<u32>, GpuError> {
        self.inspect(buffer, <[u32]>::to_vec)
    }

    /// The same, without a copy.
    pub(super) fn inspect<T>(&self, buffer: &wgpu::Buffer, look: impl FnOnce(&[u32]) -> T) -> Result<T, GpuError> {
        let staging = self.buffer_for(BufferUsages::MAP_READ | BufferUsages::COPY_DST, buffer.size() as usize);
        let copied = self.submit(|encoder| encoder.copy_buffer_to_buffer(buffer, 0, &staging, 0, None));
        self.map(&staging, wgpu::MapMode::Read, copied)?;
        // WebGPU aligns a mapping to eight bytes.
        Ok(look(bytemuck::cast_slice(&staging.get_mapped_range(..).map_err(lost)?)))
    }

    /// `last_use` is the last submission with the buffer in it.
    pub(super) fn map(&self, buffer: &wgpu::Buffer, mode: wgpu::MapMode, last_use: Submission) -> Result<(), GpuError> {
        let (sender, mapped) = mpsc::channel();
        buffer.map_async(mode, .., move |result| drop(sender.send(result)));
        self.wait(last_use)?;
        // Another thread's poll may be the one that calls back, a moment later.
        let result = loop {
            match mapped.recv_timeout(Duration::from_millis(5)) {
                Err(mpsc::RecvTimeoutError::Timeout) => self.device.poll(wgpu::PollType::Poll).map_err(lost)?,
                result => break result,
            };
        };
        result.map_err(lost)?.map_err(lost)
    }

    /// Fails if anything has gone wrong outside [`Gpu::guarded`].
    pub fn check(&self) -> Result<(), GpuError> {
        self.lost.get().cloned().map_or(Ok(()), Err)
    }
}

pub(super) fn lost(cause: impl std::fmt::Display) -> GpuError {
    GpuError::Lost(printable(cause.to_string().trim().as_bytes()))
}
