//! Someone else's kernel, a shader or a harness, and the manifest that says how to call it.

mod check;
mod claims;
mod schema;
mod shader;
mod variables;

use std::io::SeekFrom;
use std::path::{Path, PathBuf};

use schema::Manifest;
use shader::{Call, UserShader, for_format};

use super::device::Device;
use super::interface::{About, AsShader, Exception, Loaded, Origin, Purpose, Runner, Stop};
use super::launch::Launch;
use super::process::Process;
use crate::base::patience::Patience;
use crate::base::text::printable;
use crate::base::user_file;
use crate::error::{Context, Result, ensure};
use crate::format::Format;
use crate::ops::data::Data;
use crate::ops::{Feature, InputPrecision, Limits, Op, Precision, Problem};

/// Of what a build that failed has said.
const MOST_BUILD_LINES: usize = 20;

/// A manifest that has been read and checked, with its shaders. That needs no GPU.
pub struct UserKernel {
    path: PathBuf,
    pub name: String,
    manifest: Manifest,
    shaders: Vec<(&'static Format, UserShader)>,
}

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
    /// Builds and reads the shaders for those of its formats that are in `only`, or for all if that is empty.
    pub fn build(&mut self, only: &[&'static Format], patience: Patience) -> Result<()> {
        let built = self.run_build(only, patience).and_then(|()| self.load_shaders(only));
        built.with_context(|| self.path.display().to_string())
    }

    /// This runs no command.
    pub fn read(path: &Path) -> Result<Self> {
        let manifest: Manifest = user_file::read_toml(path)?;
        check::check(&manifest).with_context(|| path.display().to_string())?;
        let name =
            manifest.name.clone().unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into());
        // Reports tell qtool's kernels and ggml's from users' by name.
        let name = match printable(name.as_bytes()) {
            name if name == "qtool" => name + " (yours)",
            name if name.starts_with("ggml-") => format!("your {name}"),
            name => name,
        };
        Ok(Self { path: path.to_owned(), name, manifest, shaders: Vec::new() })
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    fn formats(&self, only: &[&'static Format]) -> Vec<&'static Format> {
        let is_wanted = |format: &&'static Format| {
            (only.is_empty() || only.contains(format)) && !self.manifest.skips_all_of(format)
        };
        self.manifest.formats.iter().copied().filter(is_wanted).collect()
    }

    fn run_build(&self, only: &[&'static Format], patience: Patience) -> Result<()> {
        let Some(build) = &self.manifest.build else { return Ok(()) };
        let of_format = |format| build.iter().map(|word| for_format(word, format)).collect::<Vec<_>>();
        let mut commands: Vec<_> = self.formats(only).into_iter().map(of_format).collect();
        commands.dedup();
        for words in commands {
            let line = shell_words::join(&words);
            let mut started = Launch::of_user(&words, self.folder(), patience)?.start(false)?;
            let status = started.wait(patience).context(&line)??;
            let mut said = started.said(SeekFrom::Start(0), 1 << 16);
            said.truncate(MOST_BUILD_LINES);
            ensure!(status.success(), Invalid, "{line} ended with {status}:\n{}", said.join("\n"));
        }
        Ok(())
    }

    pub fn load_shaders(&mut self, only: &[&'static Format]) -> Result<()> {
        let Some(name) = &self.manifest.shader else { return Ok(()) };
        for format in self.formats(only) {
            let shader = UserShader::load(&self.manifest, self.folder(), name, format);
            self.shaders
                .push((format, if self.manifest.formats.len() > 1 { shader.context(format)? } else { shader? }));
        }
        Ok(())
    }

    /// The manifest and the shaders.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.shaders.iter().flat_map(|(_, shader)| &shader.files).chain([&self.path]).cloned()
    }

    pub fn needs_device(&self) -> bool {
        self.manifest.command.is_none()
    }

    pub fn adapt(&self, problem: Problem) -> Option<Problem> {
        self.manifest.adapt(problem)
    }

    /// `device` is there if it needs one.
    pub fn open<'a>(&'a self, device: Option<&'a Device>, patience: Patience) -> Result<UserRunner<'a>> {
        let engine = match device {
            Some(device) if self.needs_device() => Engine::Here(device),
            _ => {
                let launch = Launch::of_user(self.manifest.command.as_deref().unwrap_or(&[]), self.folder(), patience);
                Engine::Elsewhere(Box::new(
                    launch.and_then(Process::start).with_context(|| self.path.display().to_string())?,
                ))
            }
        };
        Ok(self.runner(engine))
    }

    fn runner<'a>(&'a self, engine: Engine<'a>) -> UserRunner<'a> {
        let adapter = match &engine {
            Engine::Here(device) => device.gpu.info.clone(),
            Engine::Elsewhere(process) => process.adapter.clone(),
        };
        let (name, origin) = (self.name.clone(), Origin::Manifest(self.path.clone()));
        let is_unused = |name: &&String| self.shaders.iter().all(|(_, shader)| shader.unused_defines.contains(name));
        let unused = self.shaders.iter().take(1).flat_map(|(_, shader)| &shader.unused_defines).filter(is_unused);
        let caveats =
            unused.map(|name| format!("the manifest defines {name}, which the shader never mentions")).collect();
        let about = About { name, origin, adapter, runtime_checks: self.needs_device(), caveats };
        UserRunner { kernel: self, about, engine }
    }

    fn call(&self, problem: &Problem) -> Result<Call<'_>, Stop> {
        let found = self.shaders.iter().find(|(format, _)| *format == problem.format);
        let (_, shader) = found.ok_or_else(|| Stop::Skipped("the manifest skips this format".into()))?;
        Ok(Call { path: &self.path, manifest: &self.manifest, shader })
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
        self.kernel.manifest.precision_for(problem)
    }

    fn exception(&self, problem: &Problem, case: &str) -> Option<Exception<'_>> {
        self.kernel.manifest.exception(problem, case)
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
        let (subgroup_sizes, suits_adapter) = (call.shader.subgroup_sizes.clone(), self.suits_adapter());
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
