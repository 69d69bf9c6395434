//! The runs that `verify` offers: of kernels here, and of cases that go to another device and come back.

use std::path::{Path, PathBuf};

use super::choose::CaseChooser;
use super::exported::{self, OfflineRunner};
use super::forward::{self, ForwardResult};
use super::kernels::KernelOptions;
use super::run::{self, Findings};
use super::tolerance::Tolerances;
use crate::base::monitor::{Monitor, Stage};
use crate::error::{Result, ensure};
use crate::model::Model;
use crate::output::{Inputs, Target};
use crate::runner::manifest::UserKernel;
use crate::runner::{About, Origin, OwnKernels, Runner};

pub struct VerifyOptions {
    pub kernels: KernelOptions,
    /// Whose tensors to use, in place of the seeded suite.
    pub model: Option<PathBuf>,
    /// If there are any, only the cases of these names.
    pub case_names: Vec<String>,
    /// Only the kernels of the forward pass, which otherwise run with the whole suite of our own.
    pub only_forward: bool,
    pub seed: u64,
    pub tolerances: Tolerances,
    /// Files that the caller has read, and files that it will write. One that may not be is refused before any work.
    pub other_inputs: Vec<PathBuf>,
    pub reports: Vec<PathBuf>,
}

pub struct Verification {
    /// At least one.
    pub kernels: Vec<About>,
    pub findings: Findings,
    pub forward: Vec<ForwardResult>,
    /// Whether it is of every seeded case, and not a selection.
    is_whole: bool,
    /// The files that no report may replace.
    pub inputs: Inputs,
}

/// `starting` is shown where the kernels are about to run. From then on the run asks its monitor whether it is interrupted.
pub fn verify(
    options: &VerifyOptions,
    starting: impl FnOnce(&[&dyn Runner]) -> Result<()>,
    monitor: &dyn Monitor,
) -> Result<Verification> {
    let (wanted, model) = (&options.kernels, options.model.as_ref().map(Model::open).transpose()?);
    let users = wanted.user_kernels()?;
    let inputs = options.inputs(&users, model.as_ref())?;

    let is_ours = users.is_empty() && wanted.ggml.is_empty();
    let needs_device = is_ours || users.iter().any(UserKernel::needs_device);
    let device = if needs_device { Some(wanted.open_device(monitor)?) } else { None };
    let mut runners: Vec<Box<dyn Runner>> = Vec::new();
    if let Some(device) = &device
        && is_ours
    {
        runners.push(Box::new(OwnKernels::for_threads(device, run::threads())?));
    }
    for kernel in &users {
        runners.push(Box::new(kernel.open(device.as_ref(), wanted.timeout)?.with_other_widths(wanted.timeout)?));
    }
    for runner in wanted.open_ggml(monitor)? {
        runners.push(Box::new(runner));
    }
    let runners = Vec::from_iter(runners.iter().map(|runner| &**runner));

    let cases = if options.only_forward {
        Default::default()
    } else {
        options.chooser(runners.clone(), model.as_ref()).cases(monitor)?
    };
    starting(&runners)?;
    monitor.start(Stage::Cases, cases.cases.len() as u64);
    let findings = run::run(cases, &options.tolerances, monitor)?;
    if let Some(model) = &model {
        model.check_unchanged()?;
    }
    let (is_whole, mut forward) = (!options.is_narrowed() && model.is_none(), Vec::new());
    if is_ours && (is_whole || options.only_forward) {
        let device = wanted.open_device(&())?;
        forward = forward::run(device.gpu, device.builtin, options.seed)?.0;
    }
    let kernels = runners.iter().map(|runner| runner.about().clone()).collect();
    Ok(Verification { kernels, findings, forward, is_whole, inputs })
}

/// Writes the cases to a new folder, and returns their names.
pub fn export_cases(options: &VerifyOptions, folder: &Path, monitor: &dyn Monitor) -> Result<Vec<String>> {
    let (device, model) = (OfflineRunner::new(folder), options.model.as_ref().map(Model::open).transpose()?);
    ensure!(options.is_narrowed(), Invalid + ChooseCases, "all the cases would take gigabytes");
    let names = exported::export(folder, &options.chooser(vec![&device], model.as_ref()).cases(monitor)?, monitor)?;
    if let Some(model) = &model {
        model.check_unchanged()?;
    }
    Ok(names)
}

/// Judges the outputs that another device has added to such a folder.
pub fn check_outputs(options: &VerifyOptions, folder: &Path) -> Result<Verification> {
    let (device, inputs) = (OfflineRunner::new(folder), options.inputs(&[], None)?);
    let findings = device.check(folder, &options.kernels.selection, &options.case_names, &options.tolerances)?;
    let kernels = vec![device.about().clone()];
    Ok(Verification { kernels, findings, forward: Vec::new(), is_whole: !options.is_narrowed(), inputs })
}

impl VerifyOptions {
    fn is_narrowed(&self) -> bool {
        self.only_forward || !self.kernels.selection.is_everything() || !self.case_names.is_empty()
    }

    fn inputs(&self, kernels: &[UserKernel], model: Option<&Model>) -> Result<Inputs> {
        let inputs = self.kernels.files(kernels, model).into_iter().chain(self.other_inputs.clone()).collect();
        Target::check_reports(&self.reports, &inputs)?;
        Ok(inputs)
    }

    fn chooser<'a>(&'a self, runners: Vec<&'a dyn Runner>, model: Option<&'a Model>) -> CaseChooser<'a> {
        let Self { kernels, case_names, seed, tolerances, .. } = self;
        CaseChooser { runners, model, selection: &kernels.selection, case_names, seed: *seed, tolerances }
    }
}

impl Verification {
    pub fn passed(&self) -> bool {
        let cases_pass = self.findings.results.iter().all(|result| result.failure().is_none());
        cases_pass && self.forward.iter().all(|result| result.passed) && self.untested().is_none()
    }

    /// A kernel none of whose cases was compared, though the user asked for them.
    pub fn untested(&self) -> Option<&str> {
        let results = &self.findings.results;
        let nothing_ran = results.is_empty() && self.forward.is_empty();
        let must_run = |kernel: &About| nothing_ran || self.is_whole && !matches!(kernel.origin, Origin::Ggml { .. });
        let has_run = |kernel: &About| results.iter().any(|result| result.kernel.name == kernel.name);
        self.kernels.iter().find(|kernel| must_run(kernel) && !has_run(kernel)).map(|kernel| kernel.name.as_str())
    }
}
