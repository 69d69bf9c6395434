//! What every runner offers.

use std::path::PathBuf;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::format::Format;
use crate::gpu::adapter::AdapterInfo;
use crate::gpu::{GpuError, Interpreter, Kernel};
use crate::ops::data::Data;
use crate::ops::output::Output;
use crate::ops::{Feature, InputPrecision, Limits, Op, Precision, Problem};

pub trait Runner: Sync {
    fn about(&self) -> &About;

    fn implements(&self, op: Op, format: &'static Format, activations: InputPrecision) -> bool;

    fn has_feature(&self, _: Feature) -> bool;

    /// The nearest problem that it claims to handle, if there is one.
    fn adapt(&self, problem: Problem) -> Option<Problem>;

    fn precision(&self, problem: &Problem) -> Precision;

    /// What its author says of a case.
    fn exception(&self, _: &Problem, _case: &str) -> Option<Exception<'_>> {
        None
    }

    /// If qtool splits and folds the work for it, the limits by which.
    fn limits(&self) -> Option<Limits> {
        None
    }

    /// How many rows it takes to need more than one dimension's worth of workgroups, if that is worth running.
    fn rows_to_overflow_grid(&self, _: &Problem) -> Option<usize> {
        Some(65_537)
    }

    /// If it takes only some sizes: those of rows, of columns and of tokens, where it lists them.
    fn listed_sizes(&self) -> [Vec<usize>; 3] {
        Default::default()
    }

    /// If it is a shader, which the interpreter can run as well as an adapter.
    fn as_shader(&self, _: &Problem) -> Option<AsShader<'_>> {
        None
    }

    /// Does now what would otherwise leave the GPU idle before this problem is timed.
    fn prepare(&self, _: &Problem) -> Result<(), Stop> {
        Ok(())
    }

    fn load(&self, problem: &Problem, data: &Data, purpose: Purpose) -> Result<Box<dyn Loaded + '_>, Stop>;

    /// After its last case. Says why it has failed after all, if it has.
    fn finish(&self) -> Option<String> {
        None
    }
}

pub struct AsShader<'a> {
    pub kernel: Box<dyn Kernel + 'a>,
    pub interpreter: &'a Interpreter,
    pub limits: Limits,
    /// The widths of subgroup to interpret it with: one, unless they can matter.
    pub subgroup_sizes: Vec<u32>,
    /// Whether the adapter's subgroups are of a width that it is meant for.
    pub suits_adapter: bool,
}

/// A case whose operands are in place.
pub trait Loaded {
    /// Every set of inputs, once.
    fn run(&mut self) -> Result<Output, Stop>;

    fn time(&mut self) -> Result<Timing, Stop>;

    /// As few samples as it can take, so that another kernel can have its turn soon.
    fn take_turn(&mut self) -> Result<Timing, Stop> {
        self.time()
    }
}

#[derive(Clone)]
pub struct About {
    /// For reports; no two runners of a run share it.
    pub name: String,
    pub origin: Origin,
    pub adapter: AdapterInfo,
    /// Whether wgpu's bounds checks and loop counters are on.
    pub runtime_checks: bool,
    /// What a pass must not be taken to cover.
    pub caveats: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub enum Origin {
    Own,
    Manifest(PathBuf),
    Ggml {
        folder: PathBuf,
        backend: String,
    },
    /// A folder of outputs that were made elsewhere.
    Outputs(PathBuf),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Once, on one copy of the weights.
    Check,
    /// On enough copies of the weights to defeat the cache.
    Time,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Exception<'a> {
    Skip(&'a str),
    ExpectFailure(&'a str),
}

pub struct Timing {
    /// The microseconds for one set of inputs. There is at least one.
    pub samples: Vec<f64>,
    /// About how long it took to get each.
    pub sample_time: Duration,
    pub clock: String,
}

/// Why a case gave no results.
pub enum Stop {
    /// The runner does not support it.
    Skipped(String),
    /// The kernel is at fault: it crashed, hung or cannot be dispatched.
    Failed(String),
    /// No other case would fare better.
    Fatal(Error),
}

impl Stop {
    pub fn into_reason(self) -> String {
        match self {
            Self::Skipped(reason) | Self::Failed(reason) => reason,
            Self::Fatal(error) => error.to_string(),
        }
    }
}

impl From<GpuError> for Stop {
    fn from(error: GpuError) -> Self {
        let advice = "fold the grid into two dimensions, or state the limit in the manifest's `shapes.when`";
        match error {
            GpuError::GridTooLarge { .. } => Self::Failed(format!("the kernel cannot run: {error}; {advice}")),
            GpuError::TooLarge(_) => Self::Skipped("it is larger than a binding of this adapter".into()),
            GpuError::Unsuited(reason) => Self::Skipped(reason.into()),
            _ => Self::Fatal(error.into()),
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

impl Purpose {
    /// Many times the largest GPU cache, or a CPU's. Launching tiny matrices takes longer than reading them anyway.
    pub(super) fn copies(self, problem: &Problem, adapter: &AdapterInfo) -> usize {
        let rotation_bytes: usize = if adapter.is_slow() { 64 << 20 } else { 600 << 20 };
        if self == Self::Time { rotation_bytes.div_ceil(problem.weight_bytes()).min(1024) } else { 1 }
    }
}
