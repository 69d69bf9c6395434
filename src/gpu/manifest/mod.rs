//! Someone else's shader, and the manifest that says how to call it.

mod check;
mod expression;
mod schema;
mod variables;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use schema::{Contents, Dispatch, Manifest};
use variables::Variable;

use super::compile::{Checks, Module, Pipeline, Slot};
use super::kernel::{Conventions, Part, Pass, Resource};
use super::{Activations, Gpu, GpuError, Kernel, Limits, Op, Problem, resident};
use crate::error::{Context, Result, bail};
use crate::format::Format;
use crate::text::printable;
use crate::user_file;

pub struct UserKernel {
    path: PathBuf,
    shader: PathBuf,
    name: String,
    manifest: Manifest,
    module: Module,
    pipeline: OnceLock<Result<Arc<Pipeline>, GpuError>>,
}

impl UserKernel {
    /// Reads a manifest and its shader, and checks each against the other. This needs no GPU.
    pub fn load(path: &Path) -> Result<Self> {
        let manifest: Manifest = user_file::read_toml(path)?;
        let shader = path.parent().unwrap_or(Path::new("")).join(&manifest.shader);
        let module = load_shader(&shader, manifest.entry.as_deref());
        let module = module.and_then(|module| check::check(&manifest, &module).map(|()| module));
        let module = module.with_context(|| path.display().to_string())?;
        let name =
            manifest.name.clone().unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into());
        // Reports tell kernels apart by name.
        let name = if name == "qtool" { "qtool (yours)".into() } else { name };
        Ok(Self {
            path: path.to_owned(),
            shader,
            name: printable(name.as_bytes()),
            manifest,
            module,
            pipeline: OnceLock::new(),
        })
    }

    /// The manifest and the shader.
    pub fn files(&self) -> [PathBuf; 2] {
        [self.path.clone(), self.shader.clone()]
    }

    fn uses(&self, variables: &[Variable]) -> bool {
        let mut expressions = self.manifest.params.iter().chain(&self.manifest.workgroups);
        expressions.any(|expression| variables.iter().any(|&variable| expression.uses(variable)))
    }

    /// Drops what the shader is not told about, and so cannot be expected to handle.
    fn simplify(&self, mut problem: Problem) -> Problem {
        let per_token = self.manifest.dispatch == Dispatch::PerToken;
        if !self.uses(&[Variable::WeightOffset]) {
            problem.layout.offset = 0;
        }
        // An offset of whole blocks stays one when they are padded, and keeps their alignment.
        if let Some(padding) = self.manifest.padding.filter(|_| problem.layout.offset > 0) {
            problem.layout.offset = problem.format.block_bytes() + usize::from(padding.bytes);
        }
        problem.layout.interleaved &= self.uses(&[Variable::RowStride]);
        if !per_token && !self.uses(&[Variable::Tokens]) {
            problem.tokens = 1;
        }
        problem.tokens = nearest(problem.tokens, &self.manifest.shapes.tokens);
        let finds_key_head =
            self.uses(&[Variable::KeyHeads, Variable::KeyHead]) || per_token && self.uses(&[Variable::WeightOffset]);
        if !finds_key_head || !problem.tokens.is_multiple_of(problem.key_heads) {
            problem.key_heads = 1;
        }
        if !self.uses(&[Variable::MaxGroups]) || !self.manifest.shapes.rows.is_empty() {
            problem.lowered_limits = None;
        }
        problem
    }

    /// A condition that cannot be evaluated rules nothing out, so that a mistake cannot pass for a success.
    fn allows(&self, problem: &Problem) -> bool {
        let unlimited = Limits { binding_bytes: usize::MAX / 2, groups_per_dimension: 65_535 };
        let whole = resident::split(unlimited, &Problem { lowered_limits: None, ..*problem }, self.conventions());
        let when = self.manifest.shapes.when.as_ref().zip(whole.ok());
        when.is_none_or(|(when, whole)| when.evaluate(&|variable| variable.value(&whole[0].1, 0)) != Ok(0))
    }

    fn pass(&self, pipeline: &Arc<Pipeline>, part: &Part, token: usize) -> Result<Pass, String> {
        let value_of = |variable: Variable| variable.value(part, token);
        let words =
            self.manifest.params.iter().map(|word| word.evaluate_within(i32::MIN.into()..=u32::MAX.into(), &value_of));
        let mut groups = [1; 3];
        for (count, expression) in groups.iter_mut().zip(&self.manifest.workgroups) {
            *count = expression.evaluate_within(0..=i64::MAX, &value_of)? as u64;
        }
        let resource = |contents| match contents {
            Contents::Weights | Contents::Gate => Resource::Weights(0),
            Contents::Up => Resource::Weights(1),
            Contents::Input | Contents::RotatedInput => Resource::Input,
            Contents::Output => Resource::Output,
            Contents::Params => Resource::Params,
        };
        let bindings =
            self.manifest.bindings.iter().map(|at| (Slot { group: at.group, binding: at.binding }, resource(at.holds)));
        Ok(Pass {
            pipeline: Arc::clone(pipeline),
            bindings: bindings.collect(),
            params: words.map(|word| word.map(|word| word as u32)).collect::<Result<_, _>>()?,
            push_constant_words: self.module.push_constant_bytes as usize / 4,
            groups,
        })
    }
}

impl Kernel for UserKernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn implements(&self, op: Op, format: &'static Format, activations: Activations) -> bool {
        let manifest = &self.manifest;
        op == manifest.op
            && manifest.formats.contains(&format)
            && activations == manifest.activations.unwrap_or(Activations::F32)
    }

    fn adapt(&self, problem: Problem) -> Option<Problem> {
        let shapes = &self.manifest.shapes;
        let problem = Problem {
            rows: nearest(problem.rows, &shapes.rows),
            cols: nearest(problem.cols, &shapes.cols),
            ..self.simplify(problem)
        };
        // Most conditions ask for round sizes, so a case is tried at those before it is given up. Rows only
        // grow: the cases with many are there to pass a limit.
        let rounded = |size: usize, listed: &[NonZeroU32]| -> Vec<_> {
            let steps = if listed.is_empty() { 0..=14 } else { 0..=0 };
            steps.map(|step| size.next_multiple_of(1 << step)).collect()
        };
        let mut all_cols = rounded(problem.cols, &shapes.cols);
        if shapes.cols.is_empty() {
            all_cols.extend((5..=14).rev().map(|step| 1 << step).filter(|&cols| cols < problem.cols));
        }
        let all_rows = &rounded(problem.rows, &shapes.rows);
        let sizes =
            all_cols.into_iter().flat_map(|cols| all_rows.iter().map(move |&rows| Problem { rows, cols, ..problem }));
        sizes.filter(|problem| problem.format.fits_row(problem.cols as u64)).find(|problem| self.allows(problem))
    }

    fn conventions(&self) -> Conventions {
        Conventions {
            padding: self.manifest.padding.map(|padding| (padding.after.into(), padding.bytes.into())),
            separate_matrices: self.manifest.binds(Contents::Up),
            rotated_input: self.manifest.binds(Contents::RotatedInput),
            padded_input: false,
        }
    }

    fn passes(&self, gpu: &Gpu, part: &Part) -> Result<Vec<Pass>, GpuError> {
        let pipeline = self.pipeline.get_or_init(|| {
            let constants: Vec<_> =
                self.manifest.constants.iter().map(|(name, value)| (name.as_str(), *value)).collect();
            gpu.compile(&self.module, &constants, Checks::On).map(Arc::new)
        });
        let pipeline = pipeline.clone()?;
        let dispatches = if self.manifest.dispatch == Dispatch::PerToken { part.problem.tokens } else { 1 };
        let passes: Result<_, _> = (0..dispatches).map(|token| self.pass(&pipeline, part, token)).collect();
        passes.map_err(|fault| GpuError::Rejected(format!("{}: {fault}", self.path.display())))
    }

    fn rows_to_overflow_grid(&self, gpu: &Gpu, _: &Problem) -> Option<usize> {
        Some(gpu.limits.groups_per_dimension as usize + 2)
    }
}

fn nearest(wanted: usize, allowed: &[NonZeroU32]) -> usize {
    allowed.iter().map(|size| size.get() as usize).min_by_key(|size| size.abs_diff(wanted)).unwrap_or(wanted)
}

fn load_shader(path: &Path, entry: Option<&str>) -> Result<Module> {
    Ok(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("wgsl") => Module::from_wgsl(&user_file::read_text(path)?, path, entry)?,
        Some("comp" | "glsl") => Module::from_glsl(&user_file::read_text(path)?, path, entry)?,
        Some("spv") => Module::from_spirv(&user_file::read(path)?, path, entry)?,
        _ => bail!(
            Invalid,
            "cannot tell the language of {}: its name must end in .wgsl, .comp, .glsl or .spv",
            path.display()
        ),
    })
}
