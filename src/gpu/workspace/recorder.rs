//! Planning work once, to run it many times.

use rayon::prelude::*;

use super::Workspace;
use super::commands::{Commands, OpCall, OpInputs, Recording};
use super::pool::{Buffer, Pool};
use super::typed::Call;
use crate::gpu::GpuError;

pub struct Recorder<'a> {
    workspace: &'a Workspace,
    /// Its own, since each replay writes to these buffers again.
    pool: Pool,
    commands: Commands,
}

impl<'a> Recorder<'a> {
    pub fn new(workspace: &'a Workspace) -> Self {
        Self { workspace, pool: Pool::default(), commands: Commands::default() }
    }

    /// It holds whatever was there, and is used again once it is dropped.
    pub fn buffer(&self, bytes: usize) -> Buffer {
        self.workspace.buffer_from(&self.pool, bytes)
    }

    /// One that no earlier dispatch uses. wgpu then puts no barrier before the dispatch that writes it.
    pub fn fresh_buffer(&self, bytes: usize) -> Buffer {
        self.workspace.buffer_from(&Pool::default(), bytes)
    }

    /// For the dispatches from now on, so that they can be timed together.
    pub fn label(&mut self, label: &'static str) {
        self.commands.label = label;
    }

    /// One of [`super::kernels`].
    pub fn run<'b>(&mut self, kernel: impl Into<Call<'b>>) {
        self.commands.add_kernel(&self.workspace.gpu, &self.workspace.builtin, &kernel.into());
    }

    pub fn run_ops(&mut self, calls: &[OpCall<'_>], inputs: OpInputs<'_>) {
        let Self { workspace, pool, commands } = self;
        commands.add_ops(&workspace.builtin, calls, inputs, &|bytes| workspace.buffer_from(pool, bytes));
    }

    pub fn finish(self) -> Result<Recording, GpuError> {
        let gpu = &self.workspace.gpu;
        self.workspace.check()?;
        self.commands.shaders().par_iter().try_for_each(|shader| shader.pipeline(gpu).map(drop))?;
        gpu.guarded(|| self.commands.bind(gpu))
    }
}
