//! Running the standard models: as much of them as fits the card, and takes it no more than minutes.

use super::generated;
use super::host::Host;
use super::options::{BenchOptions, Effort};
use super::pace::Pace;
use super::record::{Keep, Run};
use super::sampling::Sampler;
use super::whole_model::{ModelRun, Tests};
use crate::arch::standard::{FULL_SIZE, Shape, TOYS};
use crate::base::monitor::Monitor;
use crate::error::{Context, Result};
use crate::model::Model;

/// From the most work to the least. The tests themselves shrink last, since they then compare with no other card's.
const EFFORTS: [Effort; 4] = [
    Effort { contexts: &[0, 4096, 16_384], ..Effort::USUAL },
    Effort::USUAL,
    Effort { contexts: &[0], ..Effort::USUAL },
    Effort { contexts: &[0], prompt_tokens: 128, generate_tokens: 16 },
];
const TOY_EFFORTS: [Effort; 2] = [Effort { contexts: &[0, 512, 2048], ..Effort::SLIGHT }, Effort::SLIGHT];
/// For each model, in a usual run and in a quick one.
const MOST_SECONDS: [f64; 2] = [90.0, 30.0];
/// A quick run leaves out the largest, which has three times the bytes of the others together to make and load.
const QUICK_MODELS: usize = 2;
/// A desktop holds some of the card. A driver may make room by moving weights to the host, and they then read far slower.
const SPARE_BYTES: u64 = 1 << 30;

pub struct StandardModels<'a> {
    pub host: Host<'a>,
    pub options: &'a BenchOptions,
    pub pace: &'a Pace,
    pub sampler: Sampler<'a>,
}

impl StandardModels<'_> {
    pub fn add_to(&self, run: &mut Run, monitor: &dyn Monitor, keep: Keep<'_>) -> Result<()> {
        let add_all = |shapes: &[Shape], efforts: &[Effort], run: &mut Run| {
            shapes
                .iter()
                .try_for_each(|shape| self.add(shape, efforts, run, monitor).context(shape.name).map(|()| keep(run)))
        };
        if !self.host.is_software() {
            add_all(if self.options.is_quick { &FULL_SIZE[..QUICK_MODELS] } else { &FULL_SIZE }, &EFFORTS, run)?;
        }
        if run.logit_check.is_some() {
            return Ok(());
        }
        run.caveats.push(
            "this device is too slow or too small for models of real size, so it runs toy ones, whose speeds say little of those"
                .into(),
        );
        add_all(&TOYS, &TOY_EFFORTS, run)
    }

    fn add(&self, shape: &Shape, efforts: &[Effort], run: &mut Run, monitor: &dyn Monitor) -> Result<()> {
        monitor.check_interrupted()?;
        let model = generated::model(shape)?;
        let (chosen, reason) = self.choose(&model, efforts)?;
        let outcome = match &chosen {
            None => "is left out".into(),
            Some(model_run) => format!("has only {}", model_run.tests.describe()),
        };
        run.caveats.extend(reason.map(|reason| format!("{} {outcome}, since {reason}", shape.name)));
        let model_run = match (chosen, self.host) {
            (None, _) => return Ok(()),
            (Some(model_run), Host::Gpu(_)) => model_run,
            (Some(model_run), Host::Cpu) => model_run.with_weights_of(&generated::spread_out(&model)?)?,
        };
        model_run.measure(run, self.sampler, monitor)
    }

    /// The most that can be done, if anything can, and why no more.
    fn choose(&self, model: &Model, efforts: &[Effort]) -> Result<(Option<ModelRun<'_>>, Option<String>)> {
        let (options, mut reason) = (self.options, None);
        let efforts = efforts.iter().filter(|effort| !options.is_quick || effort.contexts == [0]);
        for effort in efforts {
            let tests = Tests { is_generated: true, ..options.tests(model, effort) };
            let model_run = match ModelRun::new(self.host, model, tests, SPARE_BYTES)? {
                Ok(model_run) => model_run,
                Err(shortage) => {
                    reason = Some(shortage);
                    continue;
                }
            };
            // Tests that were asked for by their sizes take as long as they take.
            let seconds = model_run.seconds(self.pace);
            if seconds <= MOST_SECONDS[usize::from(options.is_quick)] || options.sizes_tests() {
                return Ok((Some(model_run), reason));
            }
            reason = Some(format!("{} would take about {seconds:.0} s", model_run.tests.describe()));
        }
        Ok((None, reason))
    }
}
