//! Distilling scales (as MLX's DWQ does). With the codes fixed, the blocks' scales and the norms' gains are trained to bring the
//! rounded model's predictions nearer to the original's. The result is kept only if it does better on text that was held back.

mod gradients;
mod parameters;

use std::ops::Range;

use gradients::ScaleGradients;
use parameters::Parameters;

use super::journal::Checkpoints;
use super::options::Types;
use crate::arch::Network;
use crate::base::monitor::{Monitor, Stage};
use crate::calibrate::{Calibration, FinalStates};
use crate::error::Result;
use crate::format::registry;
use crate::forward::backward::{backward, batch_tokens};
use crate::forward::divergence::KlEvaluation;
use crate::forward::sinks::{SinkLoss, first_tokens};
use crate::forward::{Chunks, ForwardPass, Shaped, TrainingBackend, on_device};
use crate::model::{Model, Tensor};

/// How often each chunk is trained on.
const EPOCHS: usize = 1;
/// Steps take as many chunks as make about so many of them, up to so many each.
const STEPS: usize = 128;
const MOST_STEP_CHUNKS: usize = 8;
/// The rate rises over one step in so many, and then falls in a line.
const WARM_UP: usize = 25;
/// One chunk in so many is held back. With less text than that, nothing is distilled.
pub const HELD_BACK: usize = 16;
const MOST_HELD_BACK: usize = 16;
/// So many first tokens are tried for each chunk that is held back.
const FIRST_TOKENS_PER_CHUNK: usize = 128;

struct Training<'a> {
    calibration: &'a Calibration,
    rounded: &'a Model,
    chunks: &'a Chunks,
    /// The chunks of each step.
    steps: Vec<Vec<usize>>,
    teacher: &'a FinalStates,
    checkpoints: Option<&'a Checkpoints>,
    monitor: &'a dyn Monitor,
}

/// How many chunks it takes through the model, forward and backward, for a text of so many.
pub fn trained_chunks(all: usize) -> usize {
    if all < HELD_BACK { 0 } else { EPOCHS * (all - held_back(all)) }
}

fn held_back(all: usize) -> usize {
    (all / HELD_BACK).min(MOST_HELD_BACK)
}

/// The tensors to take in place of the rounded model's. Of its vectors, those that `types` has in f32 may change.
pub fn distil(
    calibration: &Calibration,
    (rounded, types): (&Model, &Types),
    checkpoints: Option<&Checkpoints>,
    monitor: &dyn Monitor,
) -> Result<Vec<Tensor>> {
    let (network, chunks) = (Network::of(rounded)?, calibration.chunks(monitor)?);
    let may_change = |tensor: &&Tensor| types.get(&tensor.name) == Some(&tensor.format());
    // Most rows of the output matrix are for tokens that the text has too few of.
    let is_trained = |it: &&Tensor| parameters::is_trained(it) && it.name != network.head.output.weight.name;
    let matrices = Vec::from_iter(network.matrices().into_iter().filter(may_change).filter(is_trained));
    if matrices.is_empty() || trained_chunks(chunks.count()) == 0 {
        return Ok(Vec::new());
    }
    // Those that turn out to be no norm's gains get no gradients, and so stay as they are.
    let is_vector = |tensor: &&Tensor| tensor.rows() == 1 && *tensor.format() == registry::F32;
    let vectors = Vec::from_iter(rounded.tensors().iter().filter(may_change).filter(is_vector));

    let (mut order, rng) = (Vec::from_iter(0..chunks.count()), &mut fastrand::Rng::with_seed(0));
    rng.shuffle(&mut order);
    let (unseen, mut steps) = (chunks.picked(&order.split_off(order.len() - held_back(order.len()))), Vec::new());
    for _ in 0..EPOCHS {
        steps.extend(order.chunks((EPOCHS * order.len()).div_ceil(STEPS).min(MOST_STEP_CHUNKS)).map(Vec::from));
        rng.shuffle(&mut order);
    }
    let teacher = calibration.final_states(monitor)?;
    let training = Training { calibration, rounded, chunks, steps, teacher, checkpoints, monitor };
    on_device!(calibration.device, monitor, |backend| {
        let trained = training.run(backend, Parameters::new(&matrices, &vectors)?)?;
        let models = &[network.clone(), Network::of(&rounded.with_tensors(trained.clone()))?];
        Ok(if training.is_better(backend, models, &unseen)? { trained } else { Vec::new() })
    })
}

impl Training<'_> {
    fn run<B: TrainingBackend>(&self, backend: &B, mut parameters: Parameters) -> Result<Vec<Tensor>> {
        let (original, length) = (&self.calibration.network, self.chunks.length);
        let progress = |steps: &[Vec<usize>]| 2 * (steps.concat().len() * length * original.blocks.len()) as u64;
        let done = self.checkpoints.map_or(Ok(0), |saved| saved.load_training(parameters.states_mut()))?;
        self.monitor.start(Stage::Distilling, progress(&self.steps));
        self.monitor.advance(progress(&self.steps[..done.min(self.steps.len())]));

        let bytes = Network::of(self.rounded)?.matrix_bytes() + original.head.output.weight.bytes();
        let warm_up = self.steps.len().div_ceil(WARM_UP);
        for (index, picks) in self.steps.iter().enumerate().skip(done) {
            // The scales that these load are of this step alone, and go when they do.
            let exact = &backend.keeping_weights(bytes);
            let runtime = &exact.rounding_inputs();
            let (tensors, chunks) = (parameters.tensors(), &self.chunks.picked(picks));
            let student = &Network::of(&self.rounded.with_tensors(tensors.clone()))?;
            let places = Vec::from_iter(picks.iter().flat_map(|chunk| chunk * length..(chunk + 1) * length));
            let states = self.teacher.upload(exact, &places);
            // The gradient of the KL divergence.
            let loss = |places: Range<usize>, logits| {
                let theirs = exact.logits(&original.head, &exact.copy(states.some_columns(places)))?;
                let mut gradient = exact.softmax(logits);
                exact.add(&exact.softmax(theirs), -1.0, &mut gradient);
                Ok(gradient)
            };
            let pass = ForwardPass::new(runtime, student, chunks, self.monitor);
            let mut sums = ScaleGradients::new(runtime, &tensors);
            backward(
                &ForwardPass { batch_tokens: batch_tokens(backend, student, length), ..pass },
                backend.spare_bytes(),
                &loss,
                &mut sums,
            )?;

            let share = ((index + 1) as f32 / warm_up as f32).min(1.0 - index as f32 / self.steps.len() as f32);
            parameters.step(&sums.finish()?, index + 1, share);
            if let Some(checkpoints) = self.checkpoints.filter(|checkpoints| checkpoints.is_due()) {
                checkpoints.save_training(index + 1, parameters.states_mut())?;
            }
        }
        backend.release_weights();
        Ok(parameters.tensors())
    }

    /// Whether the second has the lower divergence, and keeps as many sinks to within chance.
    fn is_better(&self, backend: &impl TrainingBackend, others: &[Network; 2], chunks: &Chunks) -> Result<bool> {
        let (Calibration { network: original, model, .. }, runtime) = (self.calibration, &backend.rounding_inputs());
        let tokens = &first_tokens(model.metadata(), original.vocabulary, FIRST_TOKENS_PER_CHUNK * chunks.count());
        let evaluation = KlEvaluation::new(original, others, chunks);
        self.monitor.start(Stage::Checking, evaluation.steps() + SinkLoss::steps(original, others, tokens));
        let klds = Vec::from_iter(evaluation.run(runtime, self.monitor)?.divergences.iter().map(|it| it.kld.mean));
        let sinks = SinkLoss::against(runtime, original, others, tokens, self.monitor)?;
        let is_better = klds[1] < klds[0] && sinks[1].lost <= sinks[0].lost + 2 * sinks[0].lost.isqrt() + 1;
        self.monitor.note(&format!(
            "Distilling took the divergence on text that it did not see from {:.4} to {:.4}{}",
            klds[0],
            klds[1],
            match (is_better, klds[1] < klds[0]) {
                (true, _) => "",
                (false, true) => ", but lost attention sinks, so the scales stay as they were",
                (false, false) => ", so the scales stay as they were",
            }
        ));
        Ok(is_better)
    }
}
