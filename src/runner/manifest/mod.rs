//! Someone else's kernel, a shader or a harness, and the manifest that says how to call it.

mod call;
mod check;
mod claims;
pub mod draft;
mod files;
mod formats;
mod kernel;
mod schema;
mod shader;
mod variables;

use call::Call;
pub use files::{is_shader, manifests_at, shaders_in};
pub use kernel::UserKernel;

use super::device::Device;
use super::interface::{About, AsShader, Exception, Loaded, Origin, Purpose, Runner, Stop};
use super::launch::Launch;
use super::process::Process;
use crate::error::{Context, Result};
use crate::format::Format;
use crate::gpu::{Interpretation, Interpreter, Limit};
use crate::ops::data::Data;
use crate::ops::{Feature, InputPrecision, Limits, Op, Precision, Problem};

/// A user's kernel, ready to run.
pub struct UserRunner<'a> {
    kernel: &'a UserKernel,
    about: About,
    engine: Engine<'a>,
}

enum Engine<'a> {
    Here(&'a Device),
    Elsewhere(Box<Process>),
}

impl UserKernel {
    /// `device` is there if it needs one.
    pub fn open<'a>(&'a self, device: Option<&'a Device>) -> Result<UserRunner<'a>> {
        let engine = match device {
            Some(device) if self.needs_device() => Engine::Here(device),
            _ => {
                let launch =
                    Launch::of_user(self.manifest.command.as_deref().unwrap_or(&[]), self.folder(), self.patience);
                Engine::Elsewhere(Box::new(launch.and_then(Process::start).context(self.path().display())?))
            }
        };
        Ok(self.runner(engine))
    }

    fn runner<'a>(&'a self, engine: Engine<'a>) -> UserRunner<'a> {
        let adapter = match &engine {
            Engine::Here(device) => device.gpu.info.clone(),
            Engine::Elsewhere(process) => process.adapter.clone(),
        };
        let (name, origin) = (self.name.clone(), Origin::Manifest(self.path().to_owned()));
        let unused = self.unused_defines().into_iter();
        let caveats =
            unused.map(|name| format!("the manifest defines {name}, which the shader never mentions")).collect();
        let about = About { name, origin, adapter, runtime_checks: self.needs_device(), caveats };
        UserRunner { kernel: self, about, engine }
    }

    /// Runs its shaders with no adapter, as one with WebGPU's least limits would.
    pub fn interpret(&self, case: (&Problem, &Data), subgroup_size: u32, limit: Limit) -> Result<Interpretation, Stop> {
        let limits = Limits { binding_bytes: 1 << 27, groups_per_dimension: 65_535 };
        Ok(Interpreter::new(self.patience).run((&self.call(case.0)?, limits), case, subgroup_size, limit)?)
    }

    fn call(&self, problem: &Problem) -> Result<Call<'_>, Stop> {
        let found = self.tables.iter().find(|tables| tables.format == problem.format);
        let tables = found.ok_or_else(|| Stop::Skipped("the manifest skips this format".into()))?;
        Ok(Call { kernel: self, tables: &tables.contents })
    }
}

impl UserRunner<'_> {
    fn suits_adapter(&self) -> bool {
        let meant_for = self.kernel.manifest.subgroup_range();
        self.about.adapter.subgroup_sizes.is_none_or(|sizes| sizes.iter().all(|size| meant_for.contains(size)))
    }
}

impl Runner for UserRunner<'_> {
    fn about(&self) -> &About {
        &self.about
    }

    fn implements(&self, op: Op, format: &'static Format, activations: InputPrecision) -> bool {
        self.kernel.manifest.implements(op, format, activations)
    }

    fn adapt(&self, problem: Problem) -> Option<Problem> {
        self.kernel.adapt(problem)
    }

    fn precision(&self, problem: &Problem) -> Precision {
        self.kernel.precision(problem)
    }

    fn exception(&self, problem: &Problem, case: &str) -> Option<Exception<'_>> {
        self.kernel.manifest.rules.exception(problem, case)
    }

    fn has_feature(&self, feature: Feature) -> bool {
        self.kernel.manifest.has_feature(feature)
    }

    fn listed_sizes(&self) -> [Vec<usize>; 3] {
        let shapes = &self.kernel.manifest.shapes;
        [&shapes.rows, &shapes.cols, &shapes.tokens].map(|sizes| sizes.iter().map(|size| size.get() as usize).collect())
    }

    fn limits(&self) -> Option<Limits> {
        if let Engine::Here(device) = self.engine { Some(device.gpu.limits) } else { None }
    }

    fn as_shader(&self, problem: &Problem) -> Option<AsShader<'_>> {
        let (Engine::Here(device), Ok(call)) = (&self.engine, self.kernel.call(problem)) else { return None };
        let (subgroup_sizes, suits_adapter) = (self.kernel.subgroup_sizes(problem), self.suits_adapter());
        let (kernel, interpreter) = (Box::new(call), &device.interpreter);
        Some(AsShader { kernel, interpreter, limits: device.gpu.limits, subgroup_sizes, suits_adapter })
    }

    fn prepare(&self, problem: &Problem) -> Result<(), Stop> {
        let Engine::Here(device) = self.engine else { return Ok(()) };
        Ok(device.gpu.precompile(&self.kernel.call(problem)?, problem)?)
    }

    fn load(&self, problem: &Problem, data: &Data, purpose: Purpose) -> Result<Box<dyn Loaded + '_>, Stop> {
        match &self.engine {
            Engine::Here(_) if !self.suits_adapter() => {
                Err(Stop::Skipped("this adapter's subgroups are not of a width that the kernel is meant for".into()))
            }
            Engine::Here(device) => device.load(&self.kernel.call(problem)?, problem, data, purpose),
            Engine::Elsewhere(process) => process.load(problem, data, purpose),
        }
    }

    fn finish(&self) -> Option<String> {
        if let Engine::Elsewhere(process) = &self.engine { process.finish() } else { None }
    }
}
