//! The back ends of any build of ggml, loaded at run time. A failed assertion there aborts, so each has a process.

mod api;
mod backend;
mod build;
mod graph;
mod install;
mod loaded;
mod target;
mod type_table;

use std::path::Path;

use backend::Backend;
pub use build::Build;
pub use install::program;
use install::{Installation, no_backtrace};
pub use target::Target;
pub(super) use type_table::serve as serve_types;

use super::interface::{About, Exception, Loaded, Origin, Purpose, Runner, Stop};
use super::launch::Launch;
use super::process::Process;
use super::rules::Rules;
use super::server;
use crate::base::monitor::Monitor;
use crate::base::names;
use crate::base::patience::Patience;
use crate::error::{Context, Result, ensure};
use crate::format::{Format, registry};
use crate::ops::data::Data;
use crate::ops::{Feature, InputPrecision, Layout, Op, Precision, Problem};

/// They compute nothing themselves, or only help the CPU with some products.
const ONLY_WHEN_NAMED: [&str; 2] = ["rpc", "blas"];

pub struct Ggml {
    process: Process,
    about: About,
    formats: Vec<&'static Format>,
    rules: Rules,
}

/// What to open in a folder.
pub struct Wanted<'a> {
    /// With none, each that has a device.
    pub backends: &'a [String],
    /// Part of a GPU's name, or its index in the back end's list.
    pub device: Option<&'a str>,
    /// Whether the run is of all their types, so that one which cannot be tested is a gap in it.
    pub all_types: bool,
    pub patience: Patience,
}

impl Ggml {
    pub fn open_all(targets: &[Target], wanted: &Wanted<'_>, monitor: &dyn Monitor) -> Result<Vec<Self>> {
        let find = |target: &Target| Ok(Installation::find(&target.folder)?.backends());
        let found = targets.iter().map(find).collect::<Result<Vec<_>>>()?;
        let known = || found.iter().flatten().map(|name| (name.as_str(), name));
        let named = wanted.backends.iter().map(|name| names::find("back end", name, known()));
        let named = named.collect::<Result<Vec<_>, _>>()?;

        let mut opened: Vec<Self> = Vec::new();
        for (target, backends) in targets.iter().zip(&found) {
            let folder = &target.path;
            let is_wanted =
                |name: &&String| named.contains(name) || named.is_empty() && !ONLY_WHEN_NAMED.contains(&name.as_str());
            for backend in backends.iter().filter(is_wanted) {
                let name = format!("ggml-{backend}");
                let is_taken = opened.iter().any(|other| other.about.name == name);
                let name = if is_taken { format!("{name} of {}", folder.display()) } else { name };
                match Self::open(target, backend, name, wanted)
                    .with_context(|| format!("{}, {backend}", folder.display()))
                {
                    Err(error) if named.is_empty() => monitor.warn(&format!("left out: {error}")),
                    result => opened.push(result?),
                }
            }
        }
        ensure!(targets.is_empty() || !opened.is_empty(), Gpu, "none of ggml's back ends there can be used");
        Ok(opened)
    }

    fn open(target: &Target, backend: &str, name: String, wanted: &Wanted<'_>) -> Result<Self> {
        let (folder, device) = (&target.folder, wanted.device.unwrap_or(""));
        let mut launch =
            Launch::of_qtool(&["ggml".as_ref(), folder.as_ref(), backend.as_ref(), device.as_ref()], wanted.patience)?;
        launch.environment.push(no_backtrace());
        let process = Process::start(launch.clone()).or_else(|error| {
            // The Vulkan back end lists a software adapter only when it is told to.
            let is_worth_trying = backend == "vulkan" && std::env::var_os("GGML_VK_VISIBLE_DEVICES").is_none();
            launch.environment.push(("GGML_VK_VISIBLE_DEVICES", "0".into()));
            is_worth_trying.then(|| Process::start(launch).ok()).flatten().ok_or(error)
        })?;
        let origin = Origin::Ggml { folder: target.path.clone(), backend: backend.into() };
        let caveats = target.build.left_out().filter(|_| wanted.all_types).collect();
        let about = About { name, origin, adapter: process.adapter.clone(), runtime_checks: false, caveats };
        Ok(Self { process, about, formats: target.build.formats().collect(), rules: target.rules.for_backend(backend) })
    }
}

impl Runner for Ggml {
    fn about(&self) -> &About {
        &self.about
    }

    /// It chooses for itself what to round the inputs to.
    fn implements(&self, _: Op, format: &'static Format, activations: InputPrecision) -> bool {
        // It can store f64, and its CPU back end claims to support ops on it, but has none.
        let is_computed = format.can_decode() && *format != registry::F64;
        is_computed && activations == InputPrecision::F32 && self.formats.contains(&format)
    }

    fn has_feature(&self, _: Feature) -> bool {
        true
    }

    /// Its tensors start where its allocator puts them.
    fn adapt(&self, problem: Problem) -> Option<Problem> {
        Some(Problem { layout: Layout { offset: 0, ..problem.layout }, ..problem })
    }

    fn precision(&self, problem: &Problem) -> Precision {
        if problem.input_floats() == 0 && self.about.adapter.kind == "cpu" { Precision::F32 } else { Precision::Mixed }
    }

    fn exception(&self, problem: &Problem, case: &str) -> Option<Exception<'_>> {
        self.rules.exception(problem, case)
    }

    fn load(&self, problem: &Problem, data: &Data, purpose: Purpose) -> Result<Box<dyn Loaded + '_>, Stop> {
        self.process.load(problem, data, purpose)
    }
}

pub(super) fn serve(folder: &Path, name: &str, device: &str) -> Result<()> {
    match Installation::find(folder).and_then(|installation| Backend::open(&installation, name, device)) {
        Ok(backend) => server::serve(&backend.facts, |case| Ok(Box::new(loaded::LoadedGraph::new(&backend, case)?))),
        Err(error) => server::refuse(&error),
    }
}
