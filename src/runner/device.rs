//! An adapter that runners share, with its stopwatch and the weights that were last timed on it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::interface::{Loaded, Purpose, Stop, Timing};
use crate::base::lock::locked;
use crate::base::patience::Patience;
use crate::error::Result;
use crate::format::registry;
use crate::gpu::tuning::SavedTuning;
use crate::gpu::{
    BoundKernel, Builtin, Gpu, GpuError, Interpreter, Kernel, READ_SHAPES, Resident, SAMPLE_TIME, Stopwatch, Turn,
    adapter,
};
use crate::ops::data::{Data, Weights};
use crate::ops::output::Output;
use crate::ops::{Op, Problem};

pub struct Device {
    pub gpu: Gpu,
    pub builtin: Builtin,
    pub interpreter: Interpreter,
    /// What was asked for, to open the same adapter again.
    pub(super) wanted: Option<String>,
    stopwatch: Mutex<Stopwatch>,
    /// Kernels and token counts that are timed in turn share one upload.
    last_upload: Mutex<Option<(Arc<Weights>, Arc<Resident>)>>,
}

/// A kernel that only reads some bytes: none that moves as many can be faster.
pub struct PlainRead<'a>(LoadedJob<'a>);

struct LoadedJob<'a> {
    device: &'a Device,
    job: BoundKernel<'a>,
    turn: Turn,
}

impl Device {
    pub fn open(wanted: Option<&str>, patience: Patience) -> Result<Self> {
        let mut gpu = Gpu::open(adapter::choose(wanted)?)?;
        gpu.patience = patience;
        Self::of(gpu, wanted)
    }

    pub fn of(gpu: Gpu, wanted: Option<&str>) -> Result<Self> {
        let (builtin, stopwatch) = (Builtin::new(&gpu)?, Mutex::new(Stopwatch::new(&gpu)));
        let (interpreter, wanted) = (Interpreter::new(gpu.patience), wanted.map(String::from));
        Ok(Self { gpu, builtin, interpreter, wanted, stopwatch, last_upload: Mutex::default() })
    }

    /// For our kernels.
    pub fn with_tuning(mut self, saved: Option<Arc<SavedTuning>>) -> Self {
        self.builtin.saved = saved;
        self
    }

    pub fn use_wall_clock(&self) {
        locked(&self.stopwatch).uses_timestamps = false;
    }

    /// Gives back the card's memory that the last timed weights hold.
    pub fn release(&self) {
        *locked(&self.last_upload) = None;
    }

    pub fn clock(&self) -> &'static str {
        if locked(&self.stopwatch).uses_timestamps { "gpu timestamps" } else { "wall clock" }
    }

    pub(super) fn load(
        &self,
        kernel: &dyn Kernel,
        problem: &Problem,
        data: &Data,
        purpose: Purpose,
    ) -> Result<Box<dyn Loaded + '_>, Stop> {
        let resident = self.upload(kernel, problem, &data.weights, purpose)?;
        Ok(Box::new(self.loaded(BoundKernel::new(&self.gpu, kernel, problem, &resident, data)?)))
    }

    fn loaded<'a>(&'a self, job: BoundKernel<'a>) -> LoadedJob<'a> {
        LoadedJob { device: self, job, turn: Turn::default() }
    }

    fn upload(
        &self,
        kernel: &dyn Kernel,
        problem: &Problem,
        weights: &Arc<Weights>,
        purpose: Purpose,
    ) -> Result<Arc<Resident>, GpuError> {
        let (conventions, copies) = (kernel.conventions(), purpose.copies(problem, &self.gpu.info));
        let upload = || Resident::new(&self.gpu, problem, kernel, weights, copies).map(Arc::new);
        if purpose == Purpose::Check {
            return upload();
        }
        let mut last = locked(&self.last_upload);
        let suits = |(known, resident): &(Arc<Weights>, Arc<Resident>)| {
            Arc::ptr_eq(known, weights) && resident.suits(&self.gpu, problem, conventions)
        };
        let resident = last.take().filter(suits).map_or_else(upload, |(_, resident)| Ok(resident))?;
        *last = Some((Arc::clone(weights), Arc::clone(&resident)));
        Ok(resident)
    }

    /// In each of the shapes that may be the fastest, for as many bytes as the problem moves.
    pub fn plain_reads(&self, problem: &Problem, weights: &Arc<Weights>) -> Result<Vec<PlainRead<'_>>, GpuError> {
        let bytes = problem.operation().bytes_moved(problem);
        let resident = if bytes == problem.weight_bytes() && problem.operation().row_axis().is_some() {
            self.upload(&self.builtin, problem, weights, Purpose::Time)?
        } else {
            self.filler(bytes.div_ceil(4096), 1024, Purpose::Time)?
        };
        let read = |shape| Ok(PlainRead(self.loaded(self.builtin.plain_read(&self.gpu, &resident, shape)?)));
        READ_SHAPES.into_iter().map(read).collect()
    }

    /// The samples of a dispatch that does next to nothing.
    pub fn launch_times(&self) -> Result<Vec<f64>, GpuError> {
        let job = self.builtin.plain_read(&self.gpu, &*self.filler(1, 4, Purpose::Check)?, READ_SHAPES[0])?;
        PlainRead(self.loaded(job)).time(SAMPLE_TIME)
    }

    fn filler(&self, rows: usize, cols: usize, purpose: Purpose) -> Result<Arc<Resident>, GpuError> {
        let problem = Op::Matvec.problem(&registry::F32, rows, cols);
        // The GPU repeats these rows, and takes longer over many short copies.
        let distinct_rows = rows.min(64);
        let weights = Weights { matrices: vec![vec![0x3c; distinct_rows * problem.row_bytes()]], distinct_rows };
        Resident::new(&self.gpu, &problem, &self.builtin, &weights, purpose.copies(&problem, &self.gpu.info))
            .map(Arc::new)
    }
}

impl PlainRead<'_> {
    pub fn time(&self, sample_time: Duration) -> Result<Vec<f64>, GpuError> {
        Ok(locked(&self.0.device.stopwatch).time(&self.0.job, sample_time)?.0)
    }
}

impl Loaded for LoadedJob<'_> {
    fn run(&mut self) -> Result<Output, Stop> {
        Ok(self.job.run()?)
    }

    fn time(&mut self) -> Result<Timing, Stop> {
        let (samples, rounds) = locked(&self.device.stopwatch).time(&self.job, SAMPLE_TIME)?;
        let sample_time = Duration::from_secs_f64(samples[0] * rounds as f64 / 1e6);
        Ok(Timing { samples, sample_time, clock: self.device.clock().into() })
    }

    fn take_turn(&mut self) -> Result<Timing, Stop> {
        let sample = locked(&self.device.stopwatch).take_turn(&self.job, &mut self.turn)?;
        Ok(Timing { samples: vec![sample], sample_time: Duration::ZERO, clock: self.device.clock().into() })
    }
}
