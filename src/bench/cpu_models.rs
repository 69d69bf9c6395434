//! Timing whole models on the CPU: the user's, or the standard ones.

use super::cpu;
use super::host::Host;
use super::kernel_run::{TimedKernels, conclude};
use super::llama_bench;
use super::options::{BenchOptions, Effort};
use super::pace::Pace;
use super::record::{Keep, Run};
use super::sampling::Sampler;
use super::standard::StandardModels;
use super::whole_model::ModelRun;
use crate::base::monitor::Monitor;
use crate::base::text::plural;
use crate::error::{Result, error};
use crate::gpu::adapter::AdapterInfo;
use crate::model::Model;

const EFFORT: Effort = Effort { contexts: &[0], ..Effort::USUAL };

pub fn time_models(
    options: &BenchOptions,
    model: Option<&Model>,
    sampler: Sampler<'_>,
    (monitor, keep): (&dyn Monitor, Keep<'_>),
) -> Result<TimedKernels> {
    let adapter = AdapterInfo { driver: plural(rayon::current_num_threads(), "thread"), ..cpu::adapter() };
    let mut run = Run::new(adapter, "wall clock", Vec::new());
    if let Some(gate) = sampler.gate {
        gate.check_adapter(&run.adapter)?;
    }
    let prepare = |model: &'_ Model| {
        let model_run = ModelRun::new(Host::Cpu, model, options.tests(model, &EFFORT), 0)?;
        model_run.map_err(|reason| error!(Unsupported, "{} is not run, since {reason}", model.path().display()))
    };
    let own = model.map(prepare).transpose()?.zip(model);

    let measure = |run: &mut Run| {
        let pace = &Pace::of(Host::Cpu, run)?.expect("only a GPU's products are checked");
        let Some((model_run, model)) = own else {
            StandardModels { host: Host::Cpu, options, pace, sampler }.add_to(run, monitor, keep)?;
            return pace.check(Host::Cpu, run);
        };
        model_run.measure(run, sampler, monitor)?;
        pace.check(Host::Cpu, run)?;
        let builds = options.kernels.ggml.iter().map(|target| (target.folder.as_path(), false));
        llama_bench::add_to(run, builds, (model, &model_run.tests), options.kernels.patience, monitor)
    };
    let outcome = measure(&mut run);
    let error = conclude(&mut run, outcome, (0, sampler), monitor)?;
    Ok(TimedKernels { run, error, tuning: None, old: None })
}
