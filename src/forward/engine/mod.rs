//! The fast decoder: a whole model on a GPU, as a list of dispatches that is planned and bound once.
//!
//! The weights stay quantized on the card, and the products and attention are the ops that `verify` checks and `bench` times. A step
//! gets its positions through a buffer and leaves its token in one, so the next can be submitted before it has run.

mod attention;
mod cache;
mod feed_forward;
mod plan;
mod planner;
mod resident;
mod support;

use std::num::NonZeroUsize;
use std::time::Instant;

use lru::LruCache;
use plan::Plan;
use planner::Batch;
use resident::Resident;
pub use support::{memory_shortage, obstacle};

use super::decoder::{Decoder, PROMPT_TOKENS, Path, Session};
use crate::arch::Network;
use crate::error::{Result, ensure};
use crate::gpu::workspace::{Reading, Workspace};

/// Each has its own activations. A prompt's, its last batch's, and those for generating on either side of a step in length.
const KEPT_PLANS: NonZeroUsize = NonZeroUsize::new(4).unwrap();
/// Attention is planned for a length that is a multiple of this, and at most an eighth too long.
const LEAST_KEYS: usize = 256;
/// In place of a share, for `choose.wgsl`.
const LIKELIEST: f32 = -1.0;
/// A part of a step is timed for at least so long.
const PROFILE_SECONDS: f64 = 0.03;

pub struct Engine<'a> {
    model: Resident<'a>,
    plans: LruCache<Batch, Plan>,
    position: usize,
}

impl<'a> Engine<'a> {
    /// There must be no [`obstacle`].
    pub fn new(workspace: &'a Workspace, network: &'a Network, session: Session) -> Result<Self> {
        Ok(Self { model: Resident::new(workspace, network, session)?, plans: LruCache::new(KEPT_PLANS), position: 0 })
    }

    /// Sets the tokens of the next step, and how it chooses.
    fn give(&self, tokens: &[u32], shares: &[f32]) -> Result<()> {
        let Resident { workspace, network, inputs, .. } = &self.model;
        let are_known = tokens.iter().all(|&token| (token as usize) < network.vocabulary);
        ensure!(are_known, Damaged, "the model has more tokens than embeddings");
        workspace.write(&inputs.tokens, tokens);
        workspace.write(&inputs.shares, bytemuck::cast_slice(shares));
        Ok(())
    }

    /// For so many more tokens of each sequence.
    fn batch(&self, sequences: usize, length: usize) -> Batch {
        let end = self.position + length;
        let keys = end.next_multiple_of(LEAST_KEYS.max(end.next_power_of_two() / 16));
        Batch { sequences, length, keys: keys.min(self.model.session.tokens) }
    }

    /// Submits a step, and starts to read the tokens that it chooses.
    fn step(&mut self, batch: Batch) -> Result<Reading<'a>> {
        let (model, positions) = (&self.model, self.position..self.position + batch.length);
        let Resident { workspace, session, inputs, .. } = model;
        // The kernels do not check their bounds.
        assert!(positions.end <= session.tokens && batch.sequences <= session.sequences);
        let plan = self.plans.try_get_or_insert(batch, || Plan::new(model, batch))?;

        let of_sequence =
            |sequence| positions.clone().map(move |position| (sequence * session.tokens + position) as u32);
        let rows = Vec::from_iter((0..batch.sequences).flat_map(of_sequence));
        workspace.write(&inputs.rows, &rows);
        for (&heads, places) in &inputs.places {
            let head_rows = (session.sequences * session.tokens) as u32;
            let in_each = |&row: &u32| (0..heads as u32).map(move |head| head * head_rows + row);
            workspace.write(places, &Vec::from_iter(rows.iter().flat_map(in_each)));
        }
        workspace.write(&inputs.ends, &Vec::from_iter(rows.iter().map(|row| row + 1)));
        if model.network.embedding.positions.is_some() {
            workspace.write(&inputs.positions, &Vec::from_iter(rows.iter().map(|row| row % session.tokens as u32)));
        }
        workspace.replay(&plan.recording, None);
        self.position = positions.end;
        Ok(workspace.start_reading(&inputs.tokens))
    }

    /// The first are those of the step's sequences.
    fn chosen(&self, reading: Reading<'_>) -> Result<Vec<u32>> {
        let words = reading.wait()?;
        ensure!(words[self.model.inputs.fault_at] == 0, Damaged, "the model's logits are not finite");
        Ok(words)
    }
}

impl Decoder for Engine<'_> {
    fn path(&self) -> Path {
        let cores = self.model.workspace.builtin.cores().filter(|_| self.model.session.rounds);
        Path::Planned(cores.map(|cores| cores.side))
    }

    fn read(&mut self, mut prompt: &[u32]) -> Result<u32> {
        let mut reading = None::<Reading<'_>>;
        while !prompt.is_empty() {
            let mut length = prompt.len().min(PROMPT_TOKENS);
            while length > 1 && !attention::fits(&self.model, self.batch(1, length)) {
                length = length.div_ceil(2);
            }
            self.give(&prompt[..length], &[LIKELIEST])?;
            // One batch is queued while another runs.
            reading.replace(self.step(self.batch(1, length))?).map(Reading::wait).transpose()?;
            prompt = &prompt[length..];
        }
        Ok(self.chosen(reading.expect("a prompt has a token"))?[0])
    }

    fn write(&mut self, first: u32, count: usize, take: &mut dyn FnMut(u32) -> Result<bool>) -> Result<()> {
        self.give(&[first], &[LIKELIEST])?;
        let mut running = None;
        for index in 0..=count {
            let next = if index < count { Some(self.step(self.batch(1, 1))?) } else { None };
            if let Some(reading) = std::mem::replace(&mut running, next)
                && !take(self.chosen(reading)?[0])?
            {
                break;
            }
        }
        Ok(())
    }

    fn draw(&mut self, tokens: &[u32], shares: &[f32]) -> Result<Vec<u32>> {
        self.give(tokens, shares)?;
        let reading = self.step(self.batch(tokens.len(), 1))?;
        Ok(self.chosen(reading)?[..tokens.len()].into())
    }

    fn logits(&self) -> Result<Vec<f32>> {
        let Some((batch, plan)) = self.plans.peek_mru() else { return Ok(Vec::new()) };
        let mut logits = vec![0.0; batch.sequences * self.model.network.vocabulary];
        self.model
            .workspace
            .download(&plan.logits, &mut Vec::from_iter(logits.chunks_mut(self.model.network.vocabulary)))?;
        Ok(logits)
    }

    fn seek(&mut self, position: usize) {
        self.position = position;
    }

    fn profile(&mut self) -> Result<Vec<(&'static str, f64)>> {
        let (workspace, Some((_, plan))) = (self.model.workspace, self.plans.peek_mru()) else { return Ok(Vec::new()) };
        let time = |label: &'static str| {
            let mut count = 1;
            loop {
                let started = Instant::now();
                (0..count).for_each(|_| workspace.replay(&plan.recording, Some(label)));
                workspace.wait()?;
                let seconds = started.elapsed().as_secs_f64();
                if seconds >= PROFILE_SECONDS {
                    return Ok((label, 1e6 * seconds / f64::from(count)));
                }
                count *= 3;
            }
        };
        let times = plan.recording.labels().into_iter().map(time).collect();
        // A part that runs by itself may make logits of anything.
        self.model.inputs.clear(workspace);
        times
    }
}

impl Drop for Engine<'_> {
    fn drop(&mut self) {
        self.plans.clear();
        self.model.release();
    }
}
