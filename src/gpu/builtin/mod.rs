//! Our own kernels: an op joined to a format's decoder.

mod plan;
pub(super) mod step;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use plan::{PREPARED_INPUT, Plan, op_file};
use step::{Params, Step};

use super::bound::{Dispatch, record};
use super::compile::{Checks, Module, Pipeline, Slot};
use super::kernel::{Conventions, Part, Pass, Resource};
use super::preprocess::ShaderVariant;
use super::tuning::{Hardware, SavedTuning, Settings, Sweep, Tuning};
use super::{Gpu, GpuError, Kernel};
use crate::base::lock::locked;
use crate::format::{Format, registry};
use crate::ops::{InputPrecision, Op, Problem};

type Compiled = Arc<OnceLock<Result<Arc<Pipeline>, GpuError>>>;

#[derive(Clone)]
pub struct Builtin {
    pub(super) hardware: Hardware,
    pub name: String,
    /// In place of parts of the tuning chosen for each problem.
    pub settings: Settings,
    /// What those bear on. It implements nothing else.
    scope: (&'static [Op], &'static [InputPrecision]),
    pub saved: Option<Arc<SavedTuning>>,
    /// Applied to every module's source, which is then instrumented. Tests plant bugs with it.
    pub(crate) edit: Option<Arc<dyn Fn(String) -> String + Send + Sync>>,
    pipelines: Arc<Mutex<HashMap<ShaderVariant, Compiled>>>,
}

impl Builtin {
    pub fn new(gpu: &Gpu) -> Result<Self, GpuError> {
        Ok(Self::assuming(Hardware {
            exact_f16: converts_f16_exactly(gpu)?,
            software: gpu.info.is_software(),
            matrix_cores: gpu.has_matrix_cores,
            workgroup_bytes: gpu.device.limits().max_compute_workgroup_storage_size as usize,
        }))
    }

    pub(super) fn assuming(hardware: Hardware) -> Self {
        Self {
            hardware,
            name: "qtool".into(),
            settings: Settings::new(),
            scope: (&Op::ALL, &InputPrecision::ALL),
            saved: None,
            edit: None,
            pipelines: Arc::default(),
        }
    }

    /// The kernels with each tuning of a sweep, named after it.
    pub fn variants(&self, sweep: &Sweep) -> Vec<Self> {
        let variant = |settings: &Settings| {
            let name =
                settings.iter().fold(self.name.clone(), |name, (setting, value)| format!("{name} {setting}={value}"));
            Self { name, settings: settings.clone(), scope: (sweep.ops, sweep.activations), ..self.clone() }
        };
        sweep.combinations.iter().map(variant).collect()
    }

    pub fn implements(&self, op: Op, format: &'static Format, activations: InputPrecision) -> bool {
        let Some(shader) = format.shader else { return false };
        let defines = |flag| ShaderVariant { files: vec![shader.source], ..ShaderVariant::default() }.defines(flag);
        match (op, activations) {
            _ if !self.scope.0.contains(&op) || !self.scope.1.contains(&activations) => false,
            (Op::Scores | Op::Attention, InputPrecision::F32) => shader.key_cache,
            (_, InputPrecision::F32) => true,
            (Op::Matvec | Op::Swiglu | Op::Experts, InputPrecision::Int8) => {
                defines("INTEGER_CODES") || defines("INT8_PRODUCT")
            }
            (Op::Matmul, InputPrecision::F16) => self.hardware.matrix_cores,
            _ => false,
        }
    }

    pub fn supports(&self, problem: &Problem) -> bool {
        match problem.op() {
            Op::Scores => [128, 256].contains(&problem.cols),
            Op::Attention => [64, 128, 256].contains(&problem.cols) && problem.formats().all(Format::is_for_caches),
            _ => true,
        }
    }

    /// Folding is the same for every format and is run for each with a lowered limit. One format
    /// shows that the real limit is right, for the ops where that takes less than gigabytes.
    pub fn rows_to_overflow_grid(&self, gpu: &Gpu, problem: &Problem) -> Option<usize> {
        let tuning = self.tuning_for(problem);
        let groups = gpu.limits.groups_per_dimension as usize + 2;
        match problem.op() {
            _ if *problem.format != registry::Q4_0 => None,
            Op::Dequant => Some((groups * tuning.threads * 4).div_ceil(problem.cols)),
            Op::Matvec | Op::Swiglu => Some(groups * tuning.rows),
            _ => None,
        }
    }

    fn tuning_for(&self, problem: &Problem) -> Tuning {
        let saved = self.saved.as_ref().and_then(|saved| saved.settings_for(problem));
        Tuning::for_problem(problem, self.hardware)
            .with(saved.unwrap_or(&Settings::new()))
            .with(&self.settings)
            .fitted(problem, self.hardware)
    }

    pub(super) fn steps(&self, part: &Part) -> Vec<Step> {
        Plan { part, hardware: self.hardware, tuning: self.tuning_for(&part.problem) }.steps()
    }

    /// Compiles one of our shaders, unless that has been done. Every one that runs comes from here.
    pub(super) fn pipeline(&self, gpu: &Gpu, variant: &ShaderVariant) -> Result<Arc<Pipeline>, GpuError> {
        let compiled = Arc::clone(locked(&self.pipelines).entry(variant.clone()).or_default());
        let pipeline = compiled.get_or_init(|| {
            let module = |source: String| Module::from_wgsl(&source, Path::new("built-in"), None);
            Ok(Arc::new(match &self.edit {
                Some(edit) => gpu.compile(&module(edit(variant.source()))?.instrumented(true), &[], Checks::On)?,
                None => gpu.compile(&module(variant.source())?, &[], Checks::Off)?,
            }))
        });
        pipeline.clone()
    }

    /// For each shader that it has compiled, its first file and its whole source.
    #[cfg(test)]
    pub fn compiled_sources(&self) -> Vec<(&'static str, String)> {
        locked(&self.pipelines).keys().map(|variant| (variant.files[0], variant.source())).collect()
    }

    pub(super) fn pass(&self, gpu: &Gpu, step: Step, groups_per_dimension: u32) -> Result<Pass, GpuError> {
        let ([width, height], across) = (fold_grid(step.groups.0, groups_per_dimension), step.groups.1 as u64);
        let weights = Resource::Weights(0);
        let resources = [
            Resource::Params,
            weights,
            weights,
            step.input,
            Resource::Output,
            Resource::Scratch(0),
            Resource::Scratch(1),
            PREPARED_INPUT,
            Resource::Codebook,
            Resource::Indices,
        ];
        Ok(Pass {
            pipeline: self.pipeline(gpu, &step.variant)?,
            bindings: (0..).map(|binding| Slot { group: 0, binding }).zip(resources).collect(),
            params: bytemuck::cast_slice(&[Params { grid_width: width as u32, ..step.params }]).to_vec(),
            scratch_bytes: step.scratch_bytes,
            groups: [width, height, across],
        })
    }
}

impl Kernel for Builtin {
    fn conventions(&self) -> Conventions {
        Conventions { padded_input: true, joined_values: true, ..Conventions::default() }
    }

    fn passes(&self, gpu: &Gpu, part: &Part) -> Result<Vec<Pass>, GpuError> {
        self.steps(part).into_iter().map(|step| self.pass(gpu, step, part.limits.groups_per_dimension)).collect()
    }
}

/// A width and a height that have at least so many groups, since one dimension may not.
pub(super) fn fold_grid(groups: usize, groups_per_dimension: u32) -> [u64; 2] {
    let height = (groups as u64).div_ceil(groups_per_dimension.into());
    [(groups as u64).div_ceil(height), height]
}

fn converts_f16_exactly(gpu: &Gpu) -> Result<bool, GpuError> {
    let variant = ShaderVariant { files: vec![op_file!("probe_f16")], ..ShaderVariant::default() };
    let step = Step::new(variant, Params::default(), 65_536 / 128);
    let pass = match Builtin::assuming(Hardware::LEAST).pass(gpu, step, u32::MAX) {
        Err(GpuError::Compile(_)) => return Ok(false),
        result => result?,
    };
    let converted = gpu.guarded(|| {
        let output = gpu.buffer(4 * 65_536);
        let dispatches = vec![Dispatch::new(gpu, &pass, u32::MAX, |_| (&output, None))?];
        gpu.submit(|encoder| record(&mut encoder.begin_compute_pass(&Default::default()), [&dispatches]));
        gpu.read(&output)
    })?;
    let expected = (0..=u16::MAX).map(|bits| half::f16::from_bits(bits).to_f32());
    Ok(expected
        .zip(converted)
        .all(|(want, got)| want.to_bits() == got || want.is_nan() && f32::from_bits(got).is_nan()))
}
