//! Our own kernels: an op joined to a format's decoder.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::{Pod, Zeroable};

use super::compile::{Checks, Module, Pipeline, Slot};
use super::job::{Dispatch, record};
use super::kernel::{Conventions, Part, Pass, Resource};
use super::preprocess::Recipe;
use super::tuning::{Sweep, Tuning, is_rotated, unit_weights};
use super::{Activations, Gpu, GpuError, Kernel, Op, Problem};
use crate::format::{Format, registry};

macro_rules! op_file {
    ($name:literal) => {
        include_str!(concat!("../../shaders/ops/", $name, ".wgsl"))
    };
}

pub const MAX_TOKENS: usize = 8;
const PREPARE_THREADS: usize = 64;
const PREPARED_INPUT: Resource = Resource::Scratch(2);

/// The twin of `Params` in `shaders/common/params.wgsl`, which describes the fields.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(super) struct Params {
    pub rows: u32,
    pub cols: u32,
    pub units: u32,
    pub offset: u32,
    pub row_stride: u32,
    pub matrix_stride: u32,
    pub input_stride: u32,
    pub tokens: u32,
    pub heads_per_key: u32,
    pub grid_width: u32,
}

type Compiled = Arc<OnceLock<Result<Arc<Pipeline>, GpuError>>>;

#[derive(Clone)]
pub struct Builtin {
    /// Whether the adapter's own conversion from f16 is exact, subnormals included.
    pub(super) exact_f16: bool,
    pub(super) software: bool,
    name: String,
    /// In place of parts of the tuning chosen for each problem.
    settings: Vec<(String, usize)>,
    /// Applied to every module's source. Tests plant bugs with it.
    pub(crate) edit: Option<Arc<dyn Fn(String) -> String + Send + Sync>>,
    pipelines: Arc<Mutex<HashMap<Recipe, Compiled>>>,
}

/// One dispatch, before its shader is compiled.
pub(super) struct Step {
    pub recipe: Recipe,
    pub params: Params,
    /// Workgroups along the rows, which are folded, and across heads.
    pub groups: (usize, usize),
    pub input: Resource,
}

impl Builtin {
    pub fn new(gpu: &Gpu) -> Result<Self, GpuError> {
        Ok(Self::assuming(converts_f16_exactly(gpu)?, gpu.info.is_software()))
    }

    pub(super) fn assuming(exact_f16: bool, software: bool) -> Self {
        Self { exact_f16, software, name: "qtool".into(), settings: Vec::new(), edit: None, pipelines: Arc::default() }
    }

    /// The kernels with each tuning of a sweep, named after it.
    pub fn variants(&self, sweep: &Sweep) -> Vec<Self> {
        let variant = |settings: &Vec<(String, usize)>| {
            let name =
                settings.iter().fold(self.name.clone(), |name, (setting, value)| format!("{name} {setting}={value}"));
            Self { name, settings: settings.clone(), ..self.clone() }
        };
        sweep.0.iter().map(variant).collect()
    }

    /// Whether there is a kernel for this. It needs no adapter to say.
    pub fn has(op: Op, format: &'static Format, activations: Activations) -> bool {
        let Some(shader) = format.shader else { return false };
        let defines = |flag| Recipe { files: vec![shader.source], ..Recipe::default() }.defines(flag);
        match (op, activations) {
            (Op::Scores, Activations::F32) => shader.key_cache,
            (_, Activations::F32) => true,
            (Op::Matvec | Op::Swiglu, Activations::Int8) => defines("INTEGER_CODES") || defines("INT8_PRODUCT"),
            (_, Activations::Int8) => false,
        }
    }

    fn tuning_for(&self, problem: &Problem) -> Tuning {
        let tuning = Tuning::for_problem(problem, self.software).with(&self.settings);
        match problem.op {
            Op::Dequant => tuning,
            Op::Scores => tuning.fitted(heads_at_once(problem), problem.format),
            Op::Matvec | Op::Swiglu => tuning.fitted(problem.matrices() * problem.tokens, problem.format),
        }
    }

    pub(super) fn steps(&self, part: &Part) -> Vec<Step> {
        let problem = &part.problem;
        let shader = problem.format.shader.expect("only formats with a shader are implemented");
        let tuning = self.tuning_for(problem);
        let main = self.main_step(part, shader.source, tuning);

        let input_quads = problem.tokens * part.input_stride / 4;
        let prepare = |mut recipe: Recipe, threads_needed: usize| {
            recipe.constants.push(("THREADS", PREPARE_THREADS));
            Step {
                recipe,
                params: main.params,
                groups: (threads_needed.div_ceil(PREPARE_THREADS), 1),
                input: Resource::Input,
            }
        };
        let int8 = problem.activations == Activations::Int8;
        let with_format = |file| self.format_recipe(problem.format, [shader.source, file], 1);
        let before = if problem.op == Op::Dequant {
            None
        } else if is_rotated(problem) {
            let mut recipe = with_format(op_file!("rotate_inputs"));
            recipe.flags.extend(int8.then_some("INT8"));
            Some(prepare(recipe, input_quads))
        } else if int8 {
            let recipe = Recipe { files: vec![op_file!("round_inputs")], unroll: true, ..Recipe::default() };
            (!tuning.round_in_place).then(|| prepare(recipe, input_quads / 4))
        } else {
            tuning.transpose_inputs.then(|| prepare(with_format(op_file!("transpose_inputs")), input_quads))
        };
        let input = if before.is_some() { PREPARED_INPUT } else { Resource::Input };
        before.into_iter().chain([Step { input, ..main }]).collect()
    }

    fn main_step(&self, part: &Part, decoder: &'static str, tuning: Tuning) -> Step {
        let problem = &part.problem;
        let Problem { op, format, rows, tokens, .. } = *problem;
        let cols = if op == Op::Dequant { rows * problem.cols } else { problem.cols };
        let units = cols.div_ceil(unit_weights(format));
        let Tuning { threads, rows: rows_at_once, batches, .. } = tuning;
        let matrices = problem.matrices();

        let (file, constants, groups) = match op {
            Op::Dequant => (op_file!("dequant"), vec![], ((units * unit_weights(format) / 4).div_ceil(threads), 1)),
            Op::Matvec | Op::Swiglu => (
                if op == Op::Matvec { op_file!("matvec") } else { op_file!("swiglu") },
                vec![
                    ("ROWS", rows_at_once),
                    ("TOKENS", tokens),
                    ("MATRICES", matrices),
                    ("SUMS", matrices * rows_at_once * tokens),
                ],
                (rows.div_ceil(rows_at_once), 1),
            ),
            Op::Scores => (
                op_file!("scores"),
                vec![
                    ("ROWS", rows_at_once),
                    ("TOKENS", heads_at_once(problem)),
                    ("LANES", units),
                    ("BATCHES", batches),
                ],
                (rows.div_ceil(threads / units * rows_at_once * batches), tokens / heads_at_once(problem)),
            ),
        };

        let strides = if op == Op::Dequant { 0 } else { part.row_stride | part.matrix_stride };
        let mut recipe = self.format_recipe(format, [decoder, file], problem.layout.offset | strides);
        recipe.constants.extend(constants.into_iter().chain([("THREADS", threads)]));
        let int8 = problem.activations == Activations::Int8;
        let flags = [
            ("RAGGED", !cols.is_multiple_of(unit_weights(format))),
            ("DEQUANT", op == Op::Dequant),
            ("TRANSPOSED", !int8 && (tuning.transpose_inputs || is_rotated(problem))),
            ("INT8", int8),
            ("STAGED_CODEBOOK", tuning.stage_codebook),
            ("ROUND_IN_PLACE", int8 && tuning.round_in_place && !is_rotated(problem)),
            ("CODES_AS_HALVES", !int8 && tuning.codes_as_halves && self.exact_f16),
        ];
        recipe.flags.extend(flags.into_iter().filter_map(|(flag, set)| set.then_some(flag)));

        let params = Params {
            rows: rows as u32,
            cols: cols as u32,
            units: units as u32,
            offset: problem.layout.offset as u32,
            row_stride: part.row_stride as u32,
            matrix_stride: part.matrix_stride as u32,
            input_stride: (part.input_stride / 4) as u32,
            tokens: tokens as u32,
            heads_per_key: (tokens / problem.key_heads) as u32,
            grid_width: 0,
        };
        Step { recipe, params, groups, input: Resource::Input }
    }

    /// `addresses` is every offset and stride or-ed together: its lowest bit is their alignment.
    fn format_recipe(&self, format: &Format, files: [&'static str; 2], addresses: usize) -> Recipe {
        let block_step = format.bytes_for(unit_weights(format).max(format.block_weights()));
        let constants = vec![
            ("BLOCK_WEIGHTS", format.block_weights()),
            ("BLOCK_BYTES", format.block_bytes()),
            ("QUADS", unit_weights(format) / 4),
            ("RUN", unit_weights(format) / 8),
            ("ALIGNMENT", 1 << (addresses | block_step | 16).trailing_zeros()),
        ];
        Recipe {
            files: files.into(),
            constants,
            flags: self.exact_f16.then_some("EXACT_F16").into_iter().collect(),
            unroll: !self.software,
        }
    }

    /// Compiles a step's shader, unless that has been done, and folds its grid.
    pub(super) fn pass(&self, gpu: &Gpu, step: Step, groups_per_dimension: u32) -> Result<Pass, GpuError> {
        let compiled = Arc::clone(
            self.pipelines.lock().expect("nothing panics with the lock").entry(step.recipe.clone()).or_default(),
        );
        let pipeline = compiled.get_or_init(|| {
            let (source, checks) = match &self.edit {
                Some(edit) => (edit(step.recipe.source()), Checks::On),
                None => (step.recipe.source(), Checks::Off),
            };
            Ok(Arc::new(gpu.compile(&Module::from_wgsl(&source, Path::new("built-in"), None)?, &[], checks)?))
        });

        let (along, across) = (step.groups.0 as u64, step.groups.1 as u64);
        let height = along.div_ceil(groups_per_dimension.into());
        let width = along.div_ceil(height);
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
        ];
        Ok(Pass {
            pipeline: pipeline.clone()?,
            bindings: (0..).map(|binding| Slot { group: 0, binding }).zip(resources).collect(),
            params: bytemuck::cast_slice(&[Params { grid_width: width as u32, ..step.params }]).to_vec(),
            push_constant_words: 0,
            groups: [width, height, across],
        })
    }
}

impl Kernel for Builtin {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_builtin(&self) -> bool {
        true
    }

    fn implements(&self, op: Op, format: &'static Format, activations: Activations) -> bool {
        Self::has(op, format, activations)
    }

    fn adapt(&self, problem: Problem) -> Option<Problem> {
        let fits = match problem.op {
            Op::Dequant => true,
            Op::Matvec | Op::Swiglu => problem.tokens <= MAX_TOKENS,
            Op::Scores => [128, 256].contains(&problem.cols),
        };
        fits.then_some(problem)
    }

    fn conventions(&self) -> Conventions {
        Conventions { padded_input: true, ..Conventions::default() }
    }

    fn passes(&self, gpu: &Gpu, part: &Part) -> Result<Vec<Pass>, GpuError> {
        self.steps(part).into_iter().map(|step| self.pass(gpu, step, part.limits.groups_per_dimension)).collect()
    }

    /// Folding is the same for every format and is run for each with a lowered limit. One format
    /// shows that the real limit is right, for the ops where that takes less than gigabytes.
    fn rows_to_overflow_grid(&self, gpu: &Gpu, problem: &Problem) -> Option<usize> {
        let tuning = self.tuning_for(problem);
        let groups = gpu.limits.groups_per_dimension as usize + 2;
        match problem.op {
            _ if *problem.format != registry::Q4_0 => None,
            Op::Dequant => Some((groups * tuning.threads * 4).div_ceil(problem.cols)),
            Op::Matvec | Op::Swiglu => Some(groups * tuning.rows),
            Op::Scores => None,
        }
    }
}

/// How many query heads share each decoded key. Their queries have to stay in registers.
fn heads_at_once(problem: &Problem) -> usize {
    (1..=4).rfind(|heads| (problem.tokens / problem.key_heads).is_multiple_of(*heads)).unwrap_or(1)
}

fn converts_f16_exactly(gpu: &Gpu) -> Result<bool, GpuError> {
    let recipe = Recipe { files: vec![op_file!("probe_f16")], ..Recipe::default() };
    let step = Step { recipe, params: Params::default(), groups: (65_536 / 128, 1), input: Resource::Input };
    let pass = match Builtin::assuming(false, false).pass(gpu, step, u32::MAX) {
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
