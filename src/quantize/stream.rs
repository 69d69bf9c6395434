//! Converting tensors in pieces.
//!
//! Each thread takes the next piece, reads it, converts it for every output and writes it at its
//! planned offset, so threads share a large tensor and memory is a few pieces a thread. Meanwhile the
//! system reads ahead, and one more thread adds up the results in order and pushes files to the disk.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use super::files::{Files, by_type};
use super::outliers::{self, SharedGuess};
use super::transcode::{Encoding, Transcoder, locate};
use super::{Loss, Plan, Settings, digest};
use crate::format::{Effort, Format};
use crate::model::importance::Columns;
use crate::model::{Model, ModelError};

/// A multiple of every block.
const PIECE_WEIGHTS: u64 = 1 << 18;
/// How far ahead of the encoders the input is requested.
const PREFETCH_PIECES: usize = 64;
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

pub struct Piece {
    /// An index among the plan's.
    pub tensor: usize,
    pub weights: Range<u64>,
}

impl Piece {
    pub fn read(&self, model: &Model, plan: &Plan, input: &mut Vec<u8>) -> Result<(), ModelError> {
        let source = &plan.tensors[self.tensor].source;
        let (start, bytes) = source.format().extent(&self.weights);
        input.resize(bytes, 0);
        model.read(source, start, input)
    }
}

/// Some tensors' pieces in order, without a list of them, which would grow with the model.
pub struct Pieces<'a> {
    plan: &'a Plan,
    /// Each tensor, with the indices of its pieces.
    tensors: Vec<(usize, Range<usize>)>,
}

impl<'a> Pieces<'a> {
    pub fn new(plan: &'a Plan, tensors: impl Iterator<Item = usize>) -> Self {
        let mut end = 0;
        let with_pieces = |tensor: usize| {
            let start = end;
            end += plan.tensors[tensor].source.weights().div_ceil(PIECE_WEIGHTS).max(1) as usize;
            (tensor, start..end)
        };
        Self { plan, tensors: tensors.map(with_pieces).collect() }
    }

    pub fn len(&self) -> usize {
        self.tensors.last().map_or(0, |(_, pieces)| pieces.end)
    }

    pub fn get(&self, index: usize) -> Option<Piece> {
        let (tensor, pieces) = self.tensors.get(self.tensors.partition_point(|(_, pieces)| pieces.end <= index))?;
        let source = &self.plan.tensors[*tensor].source;
        let start = (index - pieces.start) as u64 * PIECE_WEIGHTS;
        Some(Piece { tensor: *tensor, weights: start..source.weights().min(start + PIECE_WEIGHTS) })
    }
}

struct Job<'a> {
    model: &'a Model,
    files: &'a [Files<'a>],
    settings: &'a Settings<'a>,
    /// For each output, whether each tensor is still to be written.
    wanted: Vec<Vec<bool>>,
    pieces: Pieces<'a>,
    /// For each tensor.
    guesses: Vec<SharedGuess>,
    next_piece: AtomicUsize,
    stopped: AtomicBool,
}

struct Done {
    /// For each output that wanted the piece.
    losses: Vec<Option<Loss>>,
    digest: u64,
}

type Report = (usize, anyhow::Result<Done>);

/// Writes the tensors that have no entry in `losses` yet, and completes the files.
pub fn write_the_rest(
    model: &Model,
    files: &[Files<'_>],
    settings: &Settings<'_>,
    losses: &mut [Vec<Option<Loss>>],
) -> anyhow::Result<()> {
    let wanted_by = |(files, losses): (&Files<'_>, &Vec<Option<Loss>>)| -> Vec<_> {
        losses.iter().enumerate().map(|(tensor, loss)| loss.is_none() && files.output.writes(tensor)).collect()
    };
    let wanted: Vec<_> = files.iter().zip(&*losses).map(wanted_by).collect();
    let plan = &files[0].output.plan;
    let pieces =
        Pieces::new(plan, (0..plan.tensors.len()).filter(|&tensor| wanted.iter().any(|wanted| wanted[tensor])));
    let guesses = plan.tensors.iter().map(|_| SharedGuess::default()).collect();
    let job = Job { model, files, settings, wanted, pieces, guesses, next_piece: 0.into(), stopped: false.into() };

    let (sender, reports) = mpsc::channel();
    std::thread::scope(|scope| {
        let tally = scope.spawn(|| job.tally(reports, losses).inspect_err(|_| job.stopped.store(true, Relaxed)));
        rayon::broadcast(|_| job.work(&sender));
        drop(sender);
        tally.join().expect("adding up does not panic")
    })
}

/// One thread's reused memory.
#[derive(Default)]
struct Buffers {
    input: Vec<u8>,
    output: Vec<u8>,
    transcoder: Transcoder,
    /// Held, so that the next piece of the same tensor finds it made.
    guess: Arc<Option<Columns>>,
}

impl Job<'_> {
    fn work(&self, reports: &Sender<Report>) {
        let mut buffers = Buffers::default();
        while !self.stopped.load(Relaxed) && !self.settings.interrupted.load(Relaxed) {
            let index = self.next_piece.fetch_add(1, Relaxed);
            let Some(piece) = self.pieces.get(index) else { break };
            if let Some(later) = self.pieces.get(index + PREFETCH_PIECES) {
                let source = &self.pieces.plan.tensors[later.tensor].source;
                let (start, bytes) = source.format().extent(&later.weights);
                self.model.prefetch(source, start, bytes as u64);
            }
            let result = self.process(&piece, &mut buffers);
            self.stopped.fetch_or(result.is_err(), Relaxed);
            // If nobody is listening, the run has already failed.
            let _ = reports.send((index, result));
            (self.settings.progress)(piece.weights.end - piece.weights.start);
        }
    }

    fn process(&self, piece: &Piece, buffers: &mut Buffers) -> anyhow::Result<Done> {
        let Buffers { input, output, transcoder, guess } = buffers;
        piece.read(self.model, self.pieces.plan, input)?;
        let source = &self.pieces.plan.tensors[piece.tensor].source;
        let mut losses = vec![None; self.files.len()];
        for mut alike in by_type(self.files, piece.tensor) {
            alike.retain(|&(index, _)| self.wanted[index][piece.tensor]);
            let Some((_, first)) = alike.first() else { continue };
            let (from, to) = (source.format(), first.to);
            let (start, bytes) = to.extent(&piece.weights);
            let (loss, bytes) = if from == to {
                (transcoder.check(from, input).map(|()| Loss::default()), &*input)
            } else {
                output.resize(bytes, 0);
                let encoding = self.encoding(piece, to, guess)?;
                (transcoder.convert((from, input), (to, output), encoding), &*output)
            };
            let loss = loss.map_err(|error| locate(error, self.model, source, piece.weights.start))?;
            for (index, planned) in alike {
                self.files[index].write(planned, start, bytes)?;
                losses[index] = Some(loss);
            }
        }
        let is_sharded = self.pieces.plan.files[0].is_shard();
        Ok(Done { losses, digest: if is_sharded { digest::of_piece(piece, input) } else { 0 } })
    }

    fn encoding<'e>(
        &'e self,
        piece: &Piece,
        to: &Format,
        guess: &'e mut Arc<Option<Columns>>,
    ) -> anyhow::Result<Encoding<'e>> {
        let (source, effort) = (&self.pieces.plan.tensors[piece.tensor].source, self.settings.effort);
        let (columns, effort) = match self.settings.importance.of(source) {
            // With few levels, the usual starts miss the scales that uneven importance calls for.
            Some(columns) if columns.is_measured && effort == Effort::Normal && to.bits_per_weight() < 5.0 => {
                (Some(columns), Effort::Max)
            }
            Some(columns) if columns.is_measured => (Some(columns), effort),
            // With no search, the bytes are the reference encoder's unless the user gave importance.
            _ if effort == Effort::Fast => (None, effort),
            None if outliers::suits(to) => {
                *guess = self.guesses[piece.tensor].get(self.model, source)?;
                (Option::as_ref(guess), effort)
            }
            columns => (columns, effort),
        };
        Ok(Encoding { effort, columns, first_weight: piece.weights.start })
    }

    /// Takes pieces in order, so that the sums, and which bad weight is named, do not depend on the threads.
    fn tally(&self, reports: Receiver<Report>, losses: &mut [Vec<Option<Loss>>]) -> anyhow::Result<()> {
        let mut digests = vec![0u64; self.pieces.plan.tensors.len()];
        let mut unfinished: Vec<_> =
            self.files.iter().map(|files| files.output.files().map(|(file, _)| file).peekable()).collect();
        let (mut early, mut flushed) = (BTreeMap::new(), Instant::now());
        for index in 0..=self.pieces.len() {
            let tensor = self.pieces.get(index).map_or(usize::MAX, |piece| piece.tensor);
            for (files, unfinished) in self.files.iter().zip(&mut unfinished) {
                let plan = &files.output.plan;
                while let Some(file) = unfinished.next_if(|&file| plan.files[file].tensors.end <= tensor) {
                    self.settings.check_interrupted()?;
                    self.model.check_unchanged()?;
                    let start = digest::of_settings(self.model, plan, file, self.settings);
                    files.complete(
                        file,
                        digests[plan.files[file].tensors.clone()].iter().fold(start, |a, b| a.wrapping_add(*b)),
                    )?;
                }
            }
            while tensor != usize::MAX && !early.contains_key(&index) {
                // Only an interruption ends the reports early with no error among them.
                let (index, result) = reports.recv().map_err(|_| super::Interrupted)?;
                early.insert(index, result);
            }
            let Some(done) = early.remove(&index).transpose()? else { break };
            digests[tensor] = digests[tensor].wrapping_add(done.digest);
            for (losses, loss) in losses.iter_mut().zip(done.losses) {
                loss.into_iter().for_each(|loss| *losses[tensor].get_or_insert_default() += loss);
            }
            // This keeps the disk busy while the encoders run, so that the last sync has little left to do.
            if flushed.elapsed() > FLUSH_INTERVAL {
                self.files.iter().try_for_each(Files::flush)?;
                flushed = Instant::now();
            }
        }
        Ok(())
    }
}
