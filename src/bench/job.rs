//! One run of `bench`: from what was asked for to timed cases.

use super::catalogue::Request;
use super::cpu;
use super::gate::Gate;
use super::gpu::{Bench, Rejected};
use super::record::Run;
use crate::error::{Result, ensure};
use crate::format::Format;
use crate::gpu::tuning::Sweep;
use crate::gpu::{Builtin, Gpu, Kernel};
use crate::model::Model;
use crate::monitor::{Monitor, Stage};
use crate::verify::Tolerances;

/// Times the codecs of `formats`, or of all formats if there are none.
pub fn time_codecs(formats: &[&'static Format], gate: Option<&Gate>, monitor: &dyn Monitor) -> Result<Run> {
    let is_wanted = |format: &&'static Format| format.can_encode() && (formats.is_empty() || formats.contains(format));
    let formats: Vec<_> = Format::all().filter(is_wanted).collect();
    ensure!(!formats.is_empty(), Invalid, "nothing is selected: qtool has no encoder for those formats");
    let keys = cpu::keys(&formats);
    gate.map(|gate| gate.check_comparable(&cpu::adapter(), &keys)).transpose()?;
    monitor.start(Stage::Cases, keys.len() as u64);
    Ok(cpu::run(&formats, &|| monitor.advance(1))?)
}

pub struct KernelJob<'a> {
    pub gpu: &'a Gpu,
    pub request: Request,
    /// Whose shapes and formats to time, in place of the catalogue's.
    pub model: Option<&'a Model>,
    pub user_kernel: Option<&'a dyn Kernel>,
    /// Tunings to time, in place of the chosen one.
    pub sweep: Option<Sweep>,
    pub tolerances: Tolerances,
    pub gate: Option<&'a Gate>,
}

impl KernelJob<'_> {
    pub fn run(self, monitor: &dyn Monitor) -> Result<(Run, Vec<Rejected>)> {
        let Self { gpu, request, model, user_kernel, sweep, tolerances, gate } = self;
        let builtin = Builtin::new(gpu)?;
        let variants = sweep.map_or_else(|| vec![builtin.clone()], |sweep| builtin.variants(&sweep));

        // A user's kernel sets the problems, and ours runs beside it where it can.
        let leader = user_kernel.unwrap_or(&builtin);
        let (problems, skipped) = match model {
            Some(model) => (request.problems_of(model, leader), Vec::new()),
            None => request.problems(leader, gpu.info.is_software()),
        };
        skipped.iter().for_each(|reason| monitor.warn(reason));
        ensure!(
            !problems.is_empty(),
            Invalid,
            "nothing is selected: there is no kernel for those formats, ops and shapes"
        );

        let mut cases = Vec::new();
        for problem in problems {
            cases.extend(user_kernel.map(|_| (leader, problem)));
            if builtin.implements(problem.op, problem.format, problem.activations) && builtin.adapt(problem).is_some() {
                cases.extend(variants.iter().map(|variant| (variant as &dyn Kernel, problem)));
            }
        }
        let bench = Bench { gpu, builtin: &builtin, cases, tolerances, gate };
        gate.map(|gate| gate.check_comparable(&gpu.info, &bench.keys())).transpose()?;

        monitor.start(Stage::Cases, bench.cases.len() as u64);
        let (run, rejected) = bench.run(model, &|| monitor.advance(1))?;
        if run.timing == "wall clock" {
            monitor.warn(
                "this adapter's timestamps are missing or absurd, so times are by the wall clock, and include submitting",
            );
        }
        if model.is_some() && run.model.is_none() {
            monitor.warn(
                "some of the model's matrices were not timed with one token, so there is no bound on tokens per second",
            );
        }
        Ok((run, rejected))
    }
}
