//! The runs that `verify` offers: of kernels here, and of cases that go to another device and come back.

use std::path::{Path, PathBuf};

use super::choose::{CaseChooser, Offered};
use super::exported::{self, OfflineRunner};
use super::forward;
use super::kernels::KernelOptions;
use super::tolerance::Tolerances;
use super::verification::{KernelError, Verification};
use super::{planned, run};
use crate::base::monitor::{Monitor, Stage};
use crate::base::text::{distinct, listing, printable_path};
use crate::error::{Result, ensure, error};
use crate::model::Model;
use crate::output::is_same_place;
use crate::runner::manifest::UserKernel;
use crate::runner::{About, Device, Origin, OwnKernels, Runner};

pub struct VerifyOptions {
    pub kernels: KernelOptions,
    /// Whose tensors to use, in place of the seeded suite.
    pub model: Option<PathBuf>,
    /// Or the rows and columns to try.
    pub shapes: Vec<(usize, usize)>,
    /// If there are any, only the cases of these names.
    pub case_names: Vec<String>,
    /// Only the kernels of the forward pass, which otherwise run with the whole suite of our own.
    pub only_forward: bool,
    pub seed: u64,
    pub tolerances: Tolerances,
    pub fails_on_skip: bool,
    /// Files that the caller has read, which no report may replace.
    pub other_inputs: Vec<PathBuf>,
}

/// One run. Its kernels are opened one at a time, so that many take no more memory than one.
struct Run<'a> {
    options: &'a VerifyOptions,
    chooser: CaseChooser<'a>,
    device: Option<Device>,
    starting: &'a dyn Fn(&About) -> Result<()>,
    monitor: &'a dyn Monitor,
    files: Vec<PathBuf>,
    found: Verification,
}

/// `starting` is shown each kernel that is about to run. An error is returned only where nothing has run; later ones are part of
/// the verification.
pub fn verify(
    options: &VerifyOptions,
    starting: &dyn Fn(&About) -> Result<()>,
    monitor: &dyn Monitor,
) -> Result<Verification> {
    let (wanted, model) = (&options.kernels, options.model.as_ref().map(Model::open).transpose()?);
    let users = wanted.read_manifests()?;
    let is_ours = users.is_empty() && wanted.ggml.is_empty();
    let needs_device = is_ours || users.iter().any(UserKernel::needs_device);
    let device = if needs_device { Some(wanted.open_device(monitor)?) } else { None };
    let ggml = wanted.open_ggml(monitor)?;

    let files = wanted.files(&users, model.as_ref()).into_iter().chain(options.other_inputs.clone()).collect();
    let found = Verification { fails_on_skip: options.fails_on_skip, ..Verification::default() };
    let mut run = Run { options, chooser: options.chooser(model.as_ref()), device, starting, monitor, files, found };
    if is_ours {
        run.attempt("qtool", Run::verify_ours);
    }
    for kernel in users {
        run.attempt(&kernel.name.clone(), |run| run.verify_users(kernel));
    }
    for runner in ggml {
        run.attempt(&runner.about().name, |run| run.verify(&runner));
    }
    if let Some(model) = &model
        && let Err(error) = model.check_unchanged()
    {
        run.found.errors.push(KernelError { kernel: None, error: error.into() });
    }
    run.finish()
}

impl Run<'_> {
    /// An error costs only that kernel, unless it is an interruption.
    fn attempt(&mut self, kernel: &str, work: impl FnOnce(&mut Self) -> Result<()>) {
        let outcome = self.monitor.check_interrupted().and_then(|()| work(self));
        if let Err(error) = self.monitor.check_interrupted().and(outcome)
            && self.found.errors.last().is_none_or(|last| last.kernel.as_deref() != Some(kernel))
        {
            self.found.errors.push(KernelError { kernel: Some(kernel.into()), error });
        }
    }

    fn verify_ours(&mut self) -> Result<()> {
        let (options, device) = (self.options, self.device.take().expect("ours need one"));
        let runner = OwnKernels::for_threads(&device, run::threads())?;
        if options.only_forward {
            (self.starting)(runner.about())?;
            self.found.kernels.push(runner.about().clone());
        } else {
            self.verify(&runner)?;
        }
        let is_whole = !options.is_narrowed() && options.model.is_none();
        if options.only_forward || is_whole && self.found.errors.is_empty() {
            for cases in [forward::run, planned::run] {
                self.found.forward.extend(cases(device.gpu.clone(), device.builtin.clone(), options.seed)?);
            }
        }
        Ok(())
    }

    fn verify_users(&mut self, mut kernel: UserKernel) -> Result<()> {
        let wanted = &self.options.kernels;
        kernel.build(&wanted.selection.formats)?;
        // An earlier kernel may have cost us the device.
        let device = match self.device.take() {
            Some(device) if device.gpu.check().is_ok() => Some(device),
            _ if kernel.needs_device() => Some(wanted.open_device(&())?),
            _ => None,
        };
        let outcome = kernel.open(device.as_ref()).and_then(|runner| self.verify(&runner));
        // Some of its shaders are read only once a case needs them.
        self.files.extend(kernel.files());
        self.device = device.inspect(|device| device.interpreter.forget());
        outcome
    }

    fn verify(&mut self, runner: &dyn Runner) -> Result<()> {
        let (about, cases) = (runner.about(), self.chooser.cases(runner));
        if !cases.cases.is_empty() {
            (self.starting)(about)?;
            self.monitor.start(Stage::Cases, cases.cases.len() as u64);
        }
        let findings = run::run(cases, &self.options.tolerances, self.monitor);
        if findings.error.is_none() {
            self.found.failed_kernels.extend(runner.finish().map(|reason| (about.name.clone(), reason)));
        }
        self.found.add(about, findings);
        Ok(())
    }

    /// It is no more than a warning, since a folder has shaders of other ops too, and sources that a `build` reads.
    fn warn_of_idle_shaders(&self) {
        let is_idle = |shader: &&PathBuf| !self.files.iter().any(|file| is_same_place(file, shader));
        let idle =
            Vec::from_iter(self.options.kernels.shaders.iter().filter(is_idle).map(|shader| printable_path(shader)));
        if !idle.is_empty() && self.found.errors.is_empty() && self.options.kernels.selection.formats.is_empty() {
            self.monitor.warn(&format!("no manifest names {}", listing(idle, 5)));
        }
    }

    fn finish(mut self) -> Result<Verification> {
        if !self.options.only_forward {
            if self.found.errors.is_empty()
                && let Err(error) = self.chooser.check(self.monitor)
            {
                if self.found.results.is_empty() {
                    return Err(error);
                }
                self.found.errors.push(KernelError { kernel: None, error });
            }
            note_what_never_ran(&mut self.found, self.options);
            self.found.remarks.extend(self.chooser.uncovered_formats());
            self.warn_of_idle_shaders();
        }
        Ok(Verification { inputs: self.files.into_iter().collect(), ..self.found })
    }
}

/// A kernel that compared nothing is an error, unless the selection, or the choice of a back end, was not meant for it.
fn note_what_never_ran(found: &mut Verification, options: &VerifyOptions) {
    for About { name, origin, .. } in &found.kernels {
        if found.errors.iter().any(|error| error.kernel.as_ref() == Some(name)) {
            continue;
        }
        let compared = distinct(
            found.results.iter().filter(|result| result.kernel.name == *name).map(|result| result.problem.label()),
        );
        let skipped = Vec::from_iter(found.skipped.iter().filter(|case| case.kernel == *name));
        if !compared.is_empty() {
            let untried =
                distinct(skipped.iter().map(|case| case.problem.label()).filter(|label| !compared.contains(label)));
            if !untried.is_empty() {
                found.remarks.push(format!("{name}: nothing was compared for {}", listing(untried, 3)));
            }
            continue;
        }
        let is_excused = match origin {
            Origin::Ggml { .. } => options.kernels.backends.is_empty(),
            _ => (options.is_narrowed() || options.model.is_some()) && skipped.iter().all(|case| case.is_declared),
        };
        if is_excused && !found.results.is_empty() {
            found.remarks.push(format!("nothing was compared for {name}"));
        } else {
            found.errors.push(KernelError {
                kernel: Some(name.clone()),
                error: error!(Invalid, "nothing was compared for {name}, so it is not shown to be right"),
            });
        }
    }
}

/// Writes the cases to a new folder, and returns their names.
pub fn export_cases(options: &VerifyOptions, folder: &Path, monitor: &dyn Monitor) -> Result<Vec<String>> {
    // A program that is older than a feature would take its cases for plain ones, so those must be named.
    let device = OfflineRunner::new(folder, !options.case_names.is_empty());
    let model = options.model.as_ref().map(Model::open).transpose()?;
    ensure!(options.is_narrowed(), Invalid + ChooseCases, "all the cases would take gigabytes");
    let mut chooser = options.chooser(model.as_ref());
    let cases = chooser.cases(&device);
    chooser.check(monitor)?;
    chooser.uncovered_formats().iter().for_each(|gap| monitor.warn(gap));
    let names = exported::export(folder, &cases, monitor)?;
    if let Some(model) = &model {
        model.check_unchanged()?;
    }
    Ok(names)
}

/// Judges the outputs that another device has added to such a folder.
pub fn check_outputs(options: &VerifyOptions, folder: &Path) -> Result<Verification> {
    let (device, inputs) = (OfflineRunner::new(folder, true), options.other_inputs.iter().cloned().collect());
    let mut found = Verification { fails_on_skip: options.fails_on_skip, inputs, ..Verification::default() };
    found.add(
        device.about(),
        device.check(folder, &options.kernels.selection, &options.case_names, &options.tolerances)?,
    );
    note_what_never_ran(&mut found, options);
    Ok(found)
}

impl VerifyOptions {
    fn is_narrowed(&self) -> bool {
        self.only_forward
            || !self.kernels.selection.is_everything()
            || !self.case_names.is_empty()
            || !self.shapes.is_empty()
    }

    fn chooser<'a>(&'a self, model: Option<&'a Model>) -> CaseChooser<'a> {
        let Self { kernels, shapes, case_names, seed, tolerances, .. } = self;
        let (selection, offered) = (&kernels.selection, Offered::default());
        CaseChooser { model, shapes, selection, case_names, seed: *seed, tolerances, offered }
    }
}
