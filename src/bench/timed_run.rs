//! From open runners and what was asked for to timed cases.

use super::against::Against;
use super::catalogue::{Catalogue, is_in_report};
use super::cpu;
use super::kernels::Bench;
use super::key::Key;
use super::record::{Keep, Run};
use super::sampling::Sampler;
use super::workload::Workload;
use crate::error::{Result, ensure};
use crate::format::Format;

use crate::base::monitor::{Monitor, Stage};
use crate::base::text::{distinct, printable};
use crate::ops::Problem;
use crate::runner::{Device, Exception, Origin, Runner};
use crate::verify::Tolerances;

/// Times the codecs of `formats`, or of all formats if there are none.
pub fn time_codecs(formats: &[&'static Format], sampler: Sampler<'_>, monitor: &dyn Monitor) -> Result<Run> {
    let is_wanted = |format: &&'static Format| format.can_encode() && (formats.is_empty() || formats.contains(format));
    let formats: Vec<_> = Format::all().filter(is_wanted).collect();
    ensure!(!formats.is_empty(), Invalid, "nothing is selected: qtool has no encoder for those formats");
    let keys = cpu::keys(&formats);
    if let Some(gate) = sampler.gate {
        gate.check_comparable(&cpu::adapter(), &keys)?;
    }
    monitor.start(Stage::Cases, keys.len() as u64);
    Ok(cpu::run(&formats, sampler, &|| monitor.advance(1))?)
}

pub struct TimedRun<'a> {
    /// There is one unless the machine has no adapter, and no runner needs one.
    pub device: Option<&'a Device>,
    pub runners: Vec<&'a dyn Runner>,
    pub against: Option<&'a Against<'a>>,
    pub catalogue: Catalogue,
    /// Whether it is a report on the whole card. That takes a part of the catalogue, and all that a baseline has.
    pub is_report: bool,
    /// Whose shapes and formats to time, in place of the catalogue's.
    pub workload: Option<&'a Workload>,
    pub tolerances: Tolerances,
    pub sampler: Sampler<'a>,
}

impl<'a> TimedRun<'a> {
    /// The cases to time, and a run with no results yet. What cannot be done is refused here.
    pub fn plan(self, monitor: &'a dyn Monitor, keep: Keep<'a>) -> Result<(Bench<'a>, Run)> {
        let (cases, left_out) = self.cases();
        let of_runners = self.runners.iter().flat_map(|runner| {
            runner.about().caveats.iter().map(|caveat| format!("{}: {caveat}", runner.about().name))
        });
        let caveats = distinct(left_out.into_iter().chain(of_runners));
        caveats.iter().for_each(|caveat| monitor.warn(caveat));
        ensure!(
            !cases.is_empty(),
            Invalid,
            "nothing is selected: there is no kernel for those formats, ops and shapes"
        );
        let Self { device, against, tolerances, sampler, .. } = self;
        let adapter = device.map_or(&cases[0].0.about().adapter, |device| &device.gpu.info).clone();
        let bench = Bench { device, cases, against, tolerances, sampler, monitor, keep };
        if let Some(gate) = sampler.gate {
            let (keys, devices) = (bench.keys(), bench.devices());
            gate.check_comparable(&adapter, &keys)?;
            gate.check_devices(keys.iter().zip(devices.iter().map(Option::as_deref)))?;
        }
        Ok((bench, Run { caveats, ..Run::new(adapter, device.map_or("", Device::clock), Vec::new()) }))
    }

    /// The cases that the old versions would be timed on by themselves, under the names of the new.
    pub fn old_keys(&self) -> Vec<Key> {
        let keys = |(name, old): &(String, &dyn Runner)| {
            Vec::from_iter(self.problems(*old, &mut Vec::new()).iter().map(|problem| Key::of(name, problem)))
        };
        self.against.iter().flat_map(|against| &against.old).flat_map(keys).collect()
    }

    fn problems(&self, runner: &dyn Runner, warnings: &mut Vec<String>) -> Vec<Problem> {
        let (mut problems, skipped) = match self.workload {
            Some(workload) => (self.catalogue.among(&workload.problems(&self.catalogue.tokens), runner), Vec::new()),
            None => self.catalogue.problems(runner, is_slow(&self.runners)),
        };
        warnings.extend(skipped);
        let is_judged = |problem: &Problem| {
            self.sampler.gate.is_some_and(|gate| gate.baseline.find(&Key::of(&runner.about().name, problem)).is_some())
        };
        problems.retain(|it| !self.is_report || is_in_report(it, is_slow(&self.runners)) || is_judged(it));
        problems.retain(|problem| {
            let Some(Exception::Skip(reason)) = runner.exception(problem, "") else { return true };
            warnings.push(format!("{} is left out: {}", problem.label(), printable(reason.as_bytes())));
            false
        });
        problems
    }

    /// Users' kernels set the problems if there are any, and the other runners are timed beside them where they can be.
    /// Also says why any that were asked for are left out.
    fn cases(&self) -> (Vec<(&'a dyn Runner, Problem)>, Vec<String>) {
        let is_users = |runner: &dyn Runner| matches!(runner.about().origin, Origin::Manifest(_));
        let has_users = self.runners.iter().any(|runner| is_users(*runner));
        let (mut cases, mut warnings) = (Vec::new(), Vec::new());
        for &runner in self.runners.iter().filter(|runner| !has_users || is_users(**runner)) {
            let problems = self.problems(runner, &mut warnings);
            cases.extend(problems.into_iter().map(|problem| (runner, problem)));
        }

        let leading: Vec<_> = cases.iter().map(|(_, problem)| *problem).collect();
        for &runner in self.runners.iter().filter(|runner| has_users && !is_users(**runner)) {
            let mut beside: Vec<_> = Vec::new();
            for problem in leading.iter().filter_map(|problem| Catalogue::beside(runner, problem)) {
                beside.extend(Some(problem).filter(|problem| !beside.contains(problem)));
            }
            cases.extend(beside.into_iter().map(|problem| (runner, problem)));
        }
        if let Some(gate) = self.sampler.gate.filter(|_| self.catalogue.selection.activations.is_empty()) {
            // A path is judged only against itself, so where the baseline's can be timed, the others would serve nothing.
            let key = |(runner, problem): &(&dyn Runner, Problem)| Key::of(&runner.about().name, problem);
            let judged = Vec::from_iter(cases.iter().map(key).filter(|key| gate.baseline.find(key).is_some()));
            cases.retain(|case| judged.contains(&key(case)) || !judged.iter().any(|it| it.is_same_case(&key(case))));
        }
        cases.sort_by_key(|(_, problem)| (problem.op(), problem.counts().batch));
        (cases, distinct(warnings))
    }
}

/// All are timed at the same shapes, so the slowest decides them.
pub fn is_slow(runners: &[&dyn Runner]) -> bool {
    runners.iter().any(|runner| runner.about().adapter.is_slow())
}
