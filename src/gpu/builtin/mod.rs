//! Our own kernels: an op joined to a format's decoder.

mod attention;
mod plan;
pub(super) mod probe;
pub(super) mod step;
mod tiled;

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use lru::LruCache;
use plan::{PREPARED_INPUT, Plan};
use step::{Params, Step};

use super::compile::{Checks, Slot};
use super::kernel::{Conventions, Part, Pass, Resource};
use super::preprocess::ShaderVariant;
use super::shader::Shader;
use super::tuning::{Cores, Flash, Hardware, SavedTuning, Settings, Sweep, Tuning, sums_in_halves, unit_weights};
use super::{Gpu, GpuError, Kernel};
use crate::base::lock::locked;
use crate::format::{Format, registry};
use crate::ops::{InputPrecision, Op, Precision, Problem};

/// More than a model takes. All of them together would take gigabytes.
const KEPT_SHADERS: NonZeroUsize = NonZeroUsize::new(128).unwrap();

#[derive(Clone)]
pub struct Builtin {
    pub(super) hardware: Hardware,
    pub name: String,
    /// In place of parts of the tuning chosen for each problem.
    pub settings: Settings,
    /// What those bear on. It implements nothing else.
    scope: (&'static [Op], &'static [InputPrecision]),
    pub saved: Option<Arc<SavedTuning>>,
    /// Applied to every module's source, which is then compiled with wgpu's checks. Tests plant bugs with it.
    edit: Option<Arc<dyn Fn(String) -> String + Send + Sync>>,
    shaders: Arc<Mutex<LruCache<ShaderVariant, Arc<Shader>>>>,
}

fn no_shaders() -> Arc<Mutex<LruCache<ShaderVariant, Arc<Shader>>>> {
    // Tests ask for the sources of them all.
    Arc::new(Mutex::new(if cfg!(test) { LruCache::unbounded() } else { LruCache::new(KEPT_SHADERS) }))
}

impl Builtin {
    pub(super) fn assuming(hardware: Hardware) -> Self {
        Self {
            hardware,
            name: "qtool".into(),
            settings: Settings::new(),
            scope: (&Op::ALL, &InputPrecision::ALL),
            saved: None,
            edit: None,
            shaders: no_shaders(),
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
            _ if !op.operation().is_defined_for(format) => false,
            (Op::Scores | Op::Attention, InputPrecision::F32) => shader.key_cache,
            (Op::Attention, InputPrecision::F16) => shader.key_cache && self.hardware.matrix_cores.is_some(),
            (_, InputPrecision::F32) => true,
            (Op::Matvec | Op::Swiglu | Op::Experts, InputPrecision::Int8) => {
                defines("INTEGER_CODES") || defines("INT8_PRODUCT")
            }
            (Op::Matmul | Op::Experts, InputPrecision::F16) => self.hardware.matrix_cores.is_some(),
            _ => false,
        }
    }

    pub fn supports(&self, problem: &Problem) -> bool {
        match problem.op() {
            Op::Scores => [128, 256].contains(&problem.cols),
            Op::Attention if problem.activations == InputPrecision::F16 && !self.has_f16_attention(problem) => false,
            Op::Attention => problem.row_types().all(|(format, cols)| {
                format.is_for_caches() && cols.is_multiple_of(unit_weights(format)) && (32..=1024).contains(&cols)
            }),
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

    /// The activations with which a problem takes the least time.
    pub fn fastest(&self, problem: &Problem) -> InputPrecision {
        let counts = problem.counts();
        let wanted = match problem.op() {
            // With so few lines, decoding a cache into workgroup memory costs more than the matrix cores save.
            Op::Attention
                if problem.format.is_quantized() && problem.format.rotate_input.is_none() && counts.batch == 1 =>
            {
                InputPrecision::F32
            }
            Op::Matmul | Op::Attention => InputPrecision::F16,
            Op::Experts if counts.batch * counts.lines_each >= 2 * counts.matrices => InputPrecision::F16,
            // Its levels take three integer products each.
            _ if *problem.format == registry::Q4_POLAR => InputPrecision::F32,
            _ => InputPrecision::Int8,
        };
        let is_there = self.implements(problem.op(), problem.format, wanted)
            && self.supports(&Problem { activations: wanted, ..*problem });
        if is_there { wanted } else { InputPrecision::F32 }
    }

    pub fn cores(&self) -> Option<Cores> {
        self.hardware.matrix_cores
    }

    /// The width to interpret them with. None uses subgroups but for the matrix cores, whose width it is compiled for.
    pub fn subgroup_size(&self) -> u32 {
        self.cores().map_or(32, |cores| cores.subgroup as u32)
    }

    pub fn precision(&self, problem: &Problem) -> Precision {
        if sums_in_halves(problem, self.hardware) { Precision::F16Sums } else { Precision::of(problem.activations) }
    }

    fn has_f16_attention(&self, problem: &Problem) -> bool {
        sums_in_halves(problem, self.hardware)
            || Flash::of(problem, self.hardware, self.tuning_for(problem).flash).is_some()
    }

    fn tuning_for(&self, problem: &Problem) -> Tuning {
        self.overridden(Tuning::for_problem(problem, self.hardware), problem)
    }

    fn overridden(&self, tuning: Tuning, problem: &Problem) -> Tuning {
        let saved = self.saved.as_ref().and_then(|saved| saved.settings_for(problem));
        tuning.with(saved.unwrap_or(&Settings::new())).with(&self.settings).fitted(problem, self.hardware)
    }

    pub(super) fn steps(&self, part: &Part) -> Vec<Step> {
        let (problem, alone) = (&part.problem, Tuning::for_problem(&part.problem, self.hardware));
        let tuning = self.overridden(if part.is_in_model { alone.in_model(problem) } else { alone }, problem);
        Plan { part, hardware: self.hardware, tuning }.steps()
    }

    /// Every one of ours that runs comes from here.
    pub(super) fn shader(&self, variant: &ShaderVariant) -> Arc<Shader> {
        let new = || {
            let variant = variant.clone();
            let source = move || variant.source();
            Arc::new(match self.edit.clone() {
                Some(edit) => Shader::built_in(move || edit(source()), Checks::On),
                None => Shader::built_in(source, Checks::Off),
            })
        };
        Arc::clone(locked(&self.shaders).get_or_insert_ref(variant, new))
    }

    /// The same kernels, with every shader's source changed.
    #[cfg(test)]
    pub fn edited(&self, edit: impl Fn(String) -> String + Send + Sync + 'static) -> Self {
        Self { edit: Some(Arc::new(edit)), shaders: no_shaders(), ..self.clone() }
    }

    /// For each shader that it has been asked for, its first file and its whole source.
    #[cfg(test)]
    pub fn sources(&self) -> Vec<(&'static str, String)> {
        locked(&self.shaders).iter().map(|(variant, _)| (variant.files[0], variant.source())).collect()
    }

    pub(super) fn pass(&self, step: Step, groups_per_dimension: u32) -> Pass {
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
            Resource::Sinks,
            // A mask is as large as the scores, so it is not made only to be ignored.
            if step.params.has_mask == 0 { Resource::Indices } else { Resource::Mask },
        ];
        Pass {
            shader: self.shader(&step.variant),
            bindings: (0..).map(|binding| Slot { group: 0, binding }).zip(resources).collect(),
            params: bytemuck::cast_slice(&[Params { grid_width: width as u32, ..step.params }]).to_vec(),
            scratch_bytes: vec![step.scratch_bytes; 3],
            groups: [width, height, across],
        }
    }
}

impl Kernel for Builtin {
    fn conventions(&self) -> Conventions {
        Conventions { padded_input: true, joined_values: true, ..Conventions::default() }
    }

    fn passes(&self, part: &Part) -> Result<Vec<Pass>, GpuError> {
        // A pass that prepares the input leaves it in scratch.
        let input_bytes = 4 * part.problem.operation().input_vectors() * part.input_stride;
        let with_room = |step: Step| Step { scratch_bytes: step.scratch_bytes.max(input_bytes), ..step };
        Ok(self
            .steps(part)
            .into_iter()
            .map(|step| self.pass(with_room(step), part.limits.groups_per_dimension))
            .collect())
    }
}

/// A width and a height that have at least so many groups, since one dimension may not.
pub(super) fn fold_grid(groups: usize, groups_per_dimension: u32) -> [u64; 2] {
    let height = (groups as u64).div_ceil(groups_per_dimension.into());
    [(groups as u64).div_ceil(height), height]
}
