//! Distilling scales (as MLX's DWQ does). With the codes fixed, the blocks' scales and the norms' gains are trained to bring the
//! rounded model's predictions nearer to the original's. The result is kept only if it does better on text that was held back.

mod gradients;
mod parameters;
mod trial;

use std::ops::Range;

use gradients::ScaleGradients;
use parameters::Parameters;
use trial::Trial;

use super::journal::Checkpoints;
use super::options::Types;
use crate::arch::Network;
use crate::base::monitor::{Monitor, Stage};
use crate::calibrate::{Calibration, FinalStates};
use crate::error::Result;
use crate::format::registry;
use crate::forward::backward::{backward, batch_tokens};
use crate::forward::{Chunks, ForwardPass, Shaped, TrainingBackend, on_device, pooled};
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
    let is_trained = |it: &&Tensor| parameters::is_trained(it) && !network.is_output(it);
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
    let trial = &Trial { calibration, chunks: &unseen, monitor };
    let before = trial.judge(&network)?;
    if !before.has_room_to_gain() {
        return Ok(Vec::new());
    }

    let teacher = calibration.final_states(monitor)?;
    let training = Training { calibration, rounded, chunks, steps, teacher, checkpoints, monitor };
    let trained = on_device!(calibration.device, monitor, |backend| training
        .run(backend, Parameters::new(&matrices, &vectors)?))?;
    let after = trial.judge(&Network::of(&rounded.with_tensors(trained.clone()))?)?;
    Ok(if after.beats(&before, monitor) { trained } else { Vec::new() })
}

impl Training<'_> {
    fn run<B: TrainingBackend>(&self, backend: &B, mut parameters: Parameters) -> Result<Vec<Tensor>> {
        let (original, length) = (&self.calibration.network, self.chunks.length);
        let progress = |steps: &[Vec<usize>]| 2 * (steps.concat().len() * length * original.blocks.len()) as u64;
        let done = self.checkpoints.map_or(Ok(0), |saved| saved.load_training(parameters.states_mut()))?;
        self.monitor.start(Stage::Distilling, progress(&self.steps));
        self.monitor.advance(progress(&self.steps[..done.min(self.steps.len())]));

        let bytes = Network::of(self.rounded)?.matrix_bytes() + original.embedding.tokens.bytes();
        let warm_up = self.steps.len().div_ceil(WARM_UP);
        for (index, picks) in self.steps.iter().enumerate().skip(done) {
            // The scales that these load are of this step alone, and go when they do.
            let exact = &backend.keeping_weights(bytes);
            let runtime = &exact.rounding_inputs();
            let (tensors, chunks) = (parameters.tensors(), &self.chunks.picked(picks));
            let student = &Network::of(&self.rounded.with_tensors(tensors.clone()))?;
            let places = Vec::from_iter(picks.iter().flat_map(|chunk| chunk * length..(chunk + 1) * length));
            let states = self.teacher.upload(exact, &places);
            let loss = |places: Range<usize>, ours| {
                let theirs = pooled::outputs(exact, original, &exact.copy(states.some_columns(places)), length)?;
                error_gradient(exact, original, ours, theirs)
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
}

/// By the head's outputs: that of the KL divergence or, if the network pools, of its own error.
fn error_gradient<B: TrainingBackend>(
    backend: &B,
    network: &Network,
    ours: B::Matrix,
    theirs: B::Matrix,
) -> Result<B::Matrix> {
    let Some(pooling) = network.pooling() else {
        let mut gradient = backend.softmax(ours);
        backend.add(&backend.softmax(theirs), -1.0, &mut gradient);
        return Ok(gradient);
    };
    let pairs = pooled::columns(backend, &ours)?.into_iter().zip(pooled::columns(backend, &theirs)?);
    Ok(pooled::upload(backend, &pairs.map(|(ours, theirs)| pooled::error_gradient(pooling, &ours, &theirs)).collect()))
}
