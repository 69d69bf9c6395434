//! Someone else's kernel, a shader or a harness, and the manifest that says how to call it.

mod check;
mod claims;
mod schema;
mod shader;
mod variables;

use std::path::{Path, PathBuf};
use std::time::Duration;

use schema::Manifest;
use shader::{Call, Shader, for_format};

use super::device::Device;
use super::interface::{About, Exception, Loaded, Origin, Purpose, Runner, Stop};
use super::process::{Launch, Process};
use super::server;
use crate::base::text::printable;
use crate::base::user_file;
use crate::error::{Context, Result, ensure};
use crate::format::Format;
use crate::ops::data::Data;
use crate::ops::{InputPrecision, Limits, Op, Precision, Problem};

/// lavapipe's subgroups are its vectors, of this many bits for each thread.
const BITS_PER_THREAD: u32 = 32;
const LAVAPIPE_WIDTHS: [u32; 3] = [4, 8, 16];

/// A manifest that has been read and checked, with its shaders. That needs no GPU.
pub struct UserKernel {
    path: PathBuf,
    pub name: String,
    manifest: Manifest,
    shaders: Vec<(&'static Format, Shader)>,
}

/// A user's kernel, ready to run.
pub struct UserRunner<'a> {
    kernel: &'a UserKernel,
    about: About,
    engine: Engine<'a>,
    variations: Vec<(String, Self)>,
}

enum Engine<'a> {
    Here(&'a Device),
    Elsewhere(Box<Process>),
}

impl UserKernel {
    /// Builds and reads the shaders for those of its formats that are in `only`, or for all if that is empty.
    pub fn load(path: &Path, only: &[&'static Format]) -> Result<Self> {
        let mut kernel = Self::read(path)?;
        kernel.build(only).and_then(|()| kernel.load_shaders(only)).with_context(|| path.display().to_string())?;
        Ok(kernel)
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

    fn build(&self, only: &[&'static Format]) -> Result<()> {
        let Some(build) = &self.manifest.build else { return Ok(()) };
        let of_format = |format| build.iter().map(|word| for_format(word, format)).collect::<Vec<_>>();
        let mut commands: Vec<_> = self.formats(only).into_iter().map(of_format).collect();
        commands.dedup();
        for words in commands {
            let line = shell_words::join(&words);
            let output = Launch::of_user(&words, self.folder(), Duration::MAX)?.command().output();
            let output = output.with_context(|| format!("cannot run {line}"))?;
            let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            let said: Vec<_> = said.lines().take(20).map(|line| printable(line.as_bytes())).collect();
            ensure!(output.status.success(), Invalid, "{line} ended with {}:\n{}", output.status, said.join("\n"));
        }
        Ok(())
    }

    pub fn load_shaders(&mut self, only: &[&'static Format]) -> Result<()> {
        let Some(name) = &self.manifest.shader else { return Ok(()) };
        for format in self.formats(only) {
            let shader = Shader::load(&self.manifest, self.folder(), name, format);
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
    pub fn open<'a>(&'a self, device: Option<&'a Device>, timeout: Duration) -> Result<UserRunner<'a>> {
        let engine = match device {
            Some(device) if self.needs_device() => Engine::Here(device),
            _ => {
                let launch = Launch::of_user(self.manifest.command.as_deref().unwrap_or(&[]), self.folder(), timeout);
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
        let about = About { name, origin, adapter, runtime_checks: self.needs_device(), caveats: Vec::new() };
        UserRunner { kernel: self, about, engine, variations: Vec::new() }
    }

    fn call(&self, problem: &Problem, purpose: Purpose) -> Result<Call<'_>, Stop> {
        let found = self.shaders.iter().find(|(format, _)| *format == problem.format);
        let (_, shader) = found.ok_or_else(|| Stop::Skipped("the manifest skips this format".into()))?;
        Ok(Call { path: &self.path, manifest: &self.manifest, shader, purpose })
    }
}

impl UserRunner<'_> {
    /// lavapipe can be started with other widths of subgroup, which shows a missing barrier or an assumed width.
    pub fn with_other_widths(mut self, timeout: Duration) -> Result<Self> {
        let (kernel, Engine::Here(device)) = (self.kernel, &self.engine) else { return Ok(self) };
        let modules = || kernel.shaders.iter().map(|(_, shader)| &shader.module);
        let own = device.gpu.info.subgroup_sizes.map_or(0, |[least, _]| least);
        let is_worth_it =
            device.gpu.info.name.contains("llvmpipe") && modules().any(|module| module.threads_cooperate());
        for width in LAVAPIPE_WIDTHS
            .into_iter()
            .filter(|&width| is_worth_it && width != own && width >= kernel.manifest.min_subgroup_size)
        {
            let mut launch =
                Launch::of_qtool(&["shader".as_ref(), kernel.path.as_ref(), "llvmpipe".as_ref()], timeout)?;
            launch.environment.push(("LP_NATIVE_VECTOR_WIDTH", (width * BITS_PER_THREAD).to_string()));
            // Its cache would hand back the code for another width.
            launch.environment.push(("MESA_SHADER_CACHE_DISABLE", "true".into()));
            let process = Process::start(launch).context("starting lavapipe with other subgroups")?;
            if process.fact("subgroup_size") == Some(&width.to_string()) {
                self.variations
                    .push((format!("with subgroups of {width}"), kernel.runner(Engine::Elsewhere(Box::new(process)))));
            }
        }
        if self.variations.is_empty() && modules().any(|module| module.uses_subgroups()) {
            self.about.caveats.push(format!("{} uses subgroups, and was tried at one width only, {own}", kernel.name));
        }
        Ok(self)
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
        let manifest = &self.kernel.manifest;
        let is_narrow = self.about.adapter.subgroup_sizes.is_some_and(|[least, _]| least < manifest.min_subgroup_size);
        let narrow =
            is_narrow.then_some(Exception::Skip("this adapter's subgroups are narrower than the kernel needs"));
        narrow.or_else(|| manifest.exception(problem, case))
    }

    fn limits(&self) -> Option<Limits> {
        if let Engine::Here(device) = self.engine { Some(device.gpu.limits) } else { None }
    }

    fn variations(&self) -> Vec<(&str, &dyn Runner)> {
        self.variations.iter().map(|(condition, runner)| (condition.as_str(), runner as &dyn Runner)).collect()
    }

    fn prepare(&self, problem: &Problem) -> Result<(), Stop> {
        let Engine::Here(device) = self.engine else { return Ok(()) };
        Ok(device.gpu.precompile(&self.kernel.call(problem, Purpose::Time)?, problem)?)
    }

    fn load(&self, problem: &Problem, data: &Data, purpose: Purpose) -> Result<Box<dyn Loaded + '_>, Stop> {
        match &self.engine {
            Engine::Here(device) => device.load(&self.kernel.call(problem, purpose)?, problem, data, purpose),
            Engine::Elsewhere(process) => process.load(problem, data, purpose),
        }
    }
}

/// The process that started this one has built the shaders that it will ask for. Others may be missing.
pub(super) fn serve(path: &Path, adapter: &str) -> Result<()> {
    let (mut kernel, device) = (UserKernel::read(path)?, Device::open(Some(adapter))?);
    for format in kernel.formats(&[]) {
        drop(kernel.load_shaders(&[format]));
    }
    let width = device.gpu.info.subgroup_sizes.map_or(0, |[least, _]| least);
    server::serve(&[("subgroup_size", width.to_string())], |case| {
        device.load(&kernel.call(&case.problem, Purpose::Check)?, &case.problem, &case.data, Purpose::Check)
    })
}
