//! Carrying out a plan.
//!
//! Tensors are cut into pieces. Each thread takes the next piece, reads it, converts it and writes it
//! at its planned offset, so threads share a large tensor and memory is a few pieces a thread.
//! Meanwhile the system reads ahead, and one more thread pushes what is written out to the disk.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::importance;
use super::plan::{Plan, PlannedTensor};
use super::transcode::{Encoding, Loss, RepeatedImportance, Transcoder};
use crate::format::{CodecError, Effort, Format, registry};
use crate::model::positional::write_all_at;
use crate::model::{Model, ModelError};
use crate::output::{OutputError, Target};

/// A multiple of every block.
const PIECE_WEIGHTS: u64 = 1 << 18;
/// How far ahead of the encoders the input is requested.
const PREFETCH_PIECES: usize = 64;
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

pub struct Settings<'a> {
    pub effort: Effort,
    pub threads: NonZeroUsize,
    /// Set to stop the run and delete what it wrote.
    pub interrupted: &'a AtomicBool,
    /// Told of each further number of weights done.
    pub progress: &'a (dyn Fn(u64) + Sync),
}

pub struct Outcome {
    /// In the order of the plan.
    pub losses: Vec<Loss>,
    pub elapsed: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("{}: tensor {tensor}, row {row}, column {column}: the weight is {value}{advice}", path.display())]
    BadWeight { path: PathBuf, tensor: String, row: u64, column: u64, value: f32, advice: &'static str },
    #[error("interrupted; nothing was written")]
    Interrupted,
    #[error("cannot start threads: {0}; try a smaller --threads")]
    Threads(String),
    #[error(transparent)]
    Input(#[from] ModelError),
    #[error(transparent)]
    Output(#[from] OutputError),
    #[error(transparent)]
    Codec(#[from] CodecError),
}

struct Piece {
    tensor: usize,
    weights: Range<u64>,
}

struct Job<'a> {
    model: &'a Model,
    plan: &'a Plan,
    target: &'a Target,
    file: &'a File,
    settings: &'a Settings<'a>,
    /// In the order of the plan.
    importance: Vec<Option<RepeatedImportance>>,
    pieces: Vec<Piece>,
    next_piece: AtomicUsize,
    failed: AtomicBool,
}

pub fn run(model: &Model, plan: &Plan, target: &Target, settings: &Settings<'_>) -> Result<Outcome, RunError> {
    let started = Instant::now();
    let pieces = cut_into_pieces(plan);
    let threads = settings.threads.get().min(pieces.len().max(1));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
    let pool = pool.map_err(|error| RunError::Threads(error.to_string()))?;

    let importance_of = |planned: &PlannedTensor| {
        let searches = settings.effort != Effort::Fast && planned.to.is_quantized();
        let columns = if searches { importance::guess(model, &planned.source)? } else { None };
        Ok(columns.as_deref().map(RepeatedImportance::new))
    };
    let importance = plan.tensors.iter().map(importance_of).collect::<Result<_, ModelError>>()?;

    let output = target.create(plan.output_bytes)?;
    let file = output.file();
    write_all_at(file, &plan.header, 0).map_err(|cause| target.failure(cause))?;

    let job =
        Job { model, plan, target, file, settings, importance, pieces, next_piece: 0.into(), failed: false.into() };
    let (results, flushed) = std::thread::scope(|scope| {
        let (working, finished) = mpsc::channel();
        let flusher = scope.spawn(move || flush_until(file, finished));
        let results = pool.broadcast(|_| job.work());
        drop(working);
        (results, flusher.join().expect("flushing does not panic"))
    });

    // In piece order, so that the sums, and which bad weight is named, do not depend on the threads.
    let mut results: Vec<_> = results.into_iter().flatten().collect();
    results.sort_by_key(|(piece, _)| *piece);
    let mut losses = vec![Loss::default(); plan.tensors.len()];
    for (piece, result) in results {
        losses[job.pieces[piece].tensor] += result?;
    }
    if settings.interrupted.load(Relaxed) {
        return Err(RunError::Interrupted);
    }
    flushed.map_err(|cause| target.failure(cause))?;
    model.check_unchanged()?;
    output.finish()?;
    Ok(Outcome { losses, elapsed: started.elapsed() })
}

fn cut_into_pieces(plan: &Plan) -> Vec<Piece> {
    let pieces_of = |(tensor, planned): (usize, &PlannedTensor)| {
        let weights = planned.source.weights();
        let starts = (0..weights).step_by(PIECE_WEIGHTS as usize);
        starts.map(move |start| Piece { tensor, weights: start..weights.min(start + PIECE_WEIGHTS) })
    };
    plan.tensors.iter().enumerate().flat_map(pieces_of).collect()
}

/// Keeps the disk busy while the encoders run, so that the last sync has little left to do.
fn flush_until(file: &File, finished: Receiver<()>) -> io::Result<()> {
    while finished.recv_timeout(FLUSH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        file.sync_data()?;
    }
    Ok(())
}

impl Piece {
    /// Where it starts within its tensor when stored as `format`, and its size.
    fn extent(&self, format: &Format) -> (u64, usize) {
        let start = self.weights.start / format.block_weights() as u64 * format.block_bytes() as u64;
        (start, format.bytes_for((self.weights.end - self.weights.start) as usize))
    }
}

/// One thread's reused memory.
struct Buffers {
    input: Vec<u8>,
    output: Vec<u8>,
    transcoder: Transcoder,
}

impl Job<'_> {
    fn work(&self) -> Vec<(usize, Result<Loss, RunError>)> {
        let mut buffers = Buffers { input: Vec::new(), output: Vec::new(), transcoder: Transcoder::new() };
        let mut results = Vec::new();
        while !self.failed.load(Relaxed) && !self.settings.interrupted.load(Relaxed) {
            let index = self.next_piece.fetch_add(1, Relaxed);
            let Some(piece) = self.pieces.get(index) else { break };
            if let Some(later) = self.pieces.get(index + PREFETCH_PIECES) {
                let source = &self.plan.tensors[later.tensor].source;
                let (start, bytes) = later.extent(source.format);
                self.model.prefetch(source, start, bytes as u64);
            }
            let result = self.process(piece, &mut buffers);
            self.failed.fetch_or(result.is_err(), Relaxed);
            results.push((index, result));
            (self.settings.progress)(piece.weights.end - piece.weights.start);
        }
        results
    }

    fn process(&self, piece: &Piece, buffers: &mut Buffers) -> Result<Loss, RunError> {
        let planned = &self.plan.tensors[piece.tensor];
        let (from, to) = (planned.source.format, planned.to);
        let ((read_at, input_bytes), (write_at, output_bytes)) = (piece.extent(from), piece.extent(to));
        let Buffers { input, output, transcoder } = buffers;
        input.resize(input_bytes, 0);
        self.model.read(&planned.source, read_at, input)?;

        let (loss, bytes) = if planned.is_copied() {
            (transcoder.check(from, input).map(|()| Loss::default()), &*input)
        } else {
            output.resize(output_bytes, 0);
            let importance = self.importance[piece.tensor].as_ref();
            let encoding = Encoding { effort: self.settings.effort, importance, first_weight: piece.weights.start };
            (transcoder.convert((from, input), (to, output), encoding), &*output)
        };
        let loss = loss.map_err(|error| self.locate(error, piece))?;
        write_all_at(self.file, bytes, planned.place.start + write_at).map_err(|cause| self.target.failure(cause))?;
        Ok(loss)
    }

    fn locate(&self, error: CodecError, piece: &Piece) -> RunError {
        let (index, value, advice) = match error {
            CodecError::NotFinite { index, value } => {
                (index, value, "; the model is damaged, so convert or download it again")
            }
            CodecError::TooLarge { format, index, value } if *format == registry::F16 => {
                (index, value, ", beyond the range of f16, the type planned for it; bf16 and f32 can hold it")
            }
            CodecError::TooLarge { index, value, .. } => (index, value, ", beyond the range of the new type; use f32"),
            other => return other.into(),
        };
        let source = &self.plan.tensors[piece.tensor].source;
        let index = piece.weights.start + index as u64;
        let (row, column) = (index / source.row_length(), index % source.row_length());
        RunError::BadWeight { path: self.model.path().to_owned(), tensor: source.name(), row, column, value, advice }
    }
}
