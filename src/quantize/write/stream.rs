//! Converting tensors in pieces.
//!
//! Each thread takes the next piece, reads it, converts it for every output and writes it at its
//! planned offset, so threads share a large tensor and memory is a few pieces a thread. Meanwhile the
//! system reads ahead, and one more thread adds up the results in order and pushes files to the disk.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use super::digest;
use super::files::{OpenFiles, by_type};
use super::pieces::{Piece, Pieces};
use super::writer::Writer;
use crate::base::monitor::Stage;
use crate::error::{Error, Result};
use crate::model::importance::Columns;
use crate::quantize::encode::{Loss, Transcoder};
use crate::quantize::plan::{Plan, PlannedTensor};

/// How far ahead of the encoders the input is requested.
const PREFETCH_PIECES: usize = 64;
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

struct Stream<'a> {
    writer: &'a Writer<'a>,
    files: &'a [OpenFiles<'a>],
    pieces: Pieces<'a>,
    next_piece: AtomicUsize,
    stopped: AtomicBool,
}

struct Done {
    /// For each output that wanted the piece.
    losses: Vec<Option<Loss>>,
    digest: u64,
}

type Report = (usize, Result<Done>);

impl Writer<'_> {
    /// Writes outputs that share the model, from one reading of it, and completes their files. Returns what each lost, in the
    /// order of its plan: none for a tensor that it does not write.
    pub fn write(&self, files: &[OpenFiles<'_>]) -> Result<Vec<Vec<Option<Loss>>>> {
        let plan = &files[0].output.plan;
        let written = (0..plan.tensors.len()).filter(|&tensor| files.iter().any(|files| files.output.writes(tensor)));
        self.monitor
            .start(Stage::Quantizing, written.clone().map(|tensor| plan.tensors[tensor].source.weights()).sum());
        let pieces = Pieces::new(plan, written);
        let stream = Stream { writer: self, files, pieces, next_piece: 0.into(), stopped: false.into() };

        let (sender, reports) = mpsc::channel();
        std::thread::scope(|scope| {
            let tally = || stream.tally(reports).inspect_err(|_| stream.stopped.store(true, Relaxed));
            let tally = std::thread::Builder::new().spawn_scoped(scope, tally).map_err(Error::no_threads)?;
            rayon::broadcast(|_| stream.work(&sender));
            drop(sender);
            tally.join().expect("adding up does not panic")
        })
    }
}

/// One thread's reused memory.
#[derive(Default)]
struct Buffers {
    input: Vec<u8>,
    output: Vec<u8>,
    transcoder: Transcoder,
    /// Held so that an estimate is not freed, and made again, between two pieces of a tensor.
    importance: Option<Arc<Columns>>,
}

impl Stream<'_> {
    fn work(&self, reports: &Sender<Report>) {
        let mut buffers = Buffers::default();
        while !self.stopped.load(Relaxed) && !self.writer.monitor.is_interrupted() {
            let index = self.next_piece.fetch_add(1, Relaxed);
            let Some(piece) = self.pieces.get(index) else { break };
            if let Some(later) = self.pieces.get(index + PREFETCH_PIECES) {
                self.pieces.plan.tensors[later.tensor].source.prefetch(&later.weights);
            }
            let result = self.process(&piece, &mut buffers);
            self.stopped.fetch_or(result.is_err(), Relaxed);
            // If nobody is listening, the run has already failed.
            let _ = reports.send((index, result));
            self.writer.monitor.advance(piece.weights.end - piece.weights.start);
        }
    }

    fn process(&self, piece: &Piece, buffers: &mut Buffers) -> Result<Done> {
        piece.read(self.pieces.plan, &mut buffers.input)?;
        let mut losses = vec![None; self.files.len()];
        for alike in by_type(self.files, piece.tensor) {
            let (_, first) = alike[0];
            let ((loss, bytes), (start, _)) = (self.convert(first, piece, buffers)?, first.to.extent(&piece.weights));
            for (index, planned) in alike {
                self.files[index].write(planned, start, bytes)?;
                losses[index] = Some(loss);
            }
        }
        let is_sharded = self.pieces.plan.files[0].is_shard();
        Ok(Done { losses, digest: if is_sharded { digest::of_piece(piece, &buffers.input) } else { 0 } })
    }

    /// The bytes to write for a piece that has been read, and what they lose of it.
    fn convert<'b>(
        &self,
        planned: &PlannedTensor,
        piece: &Piece,
        buffers: &'b mut Buffers,
    ) -> Result<(Loss, &'b [u8])> {
        let Buffers { input, output, transcoder, importance } = buffers;
        let (source, first) = (&planned.source, piece.weights.start);
        if planned.is_copied() && planned.blocks.is_none() {
            transcoder.check(source, first, input)?;
            return Ok((Loss::default(), input));
        }
        if let Some(blocks) = &planned.blocks {
            let output = blocks.tensor.read_blocks(&piece.weights, output)?;
            let error = transcoder.measure(source, first, input, (planned.to, output))?;
            return Ok((Loss { error, clamped_blocks: if first == 0 { blocks.clamped } else { 0 } }, output));
        }
        let encoding = planned.encoding(&self.writer.settings)?;
        *importance = encoding.importance.clone().or(importance.take());
        output.resize(planned.to.extent(&piece.weights).1, 0);
        Ok((transcoder.convert(source, first, input, &encoding, output)?, output))
    }

    /// Takes pieces in order, so that the sums, and which bad weight is named, do not depend on the threads.
    fn tally(&self, reports: Receiver<Report>) -> Result<Vec<Vec<Option<Loss>>>> {
        let mut losses = vec![vec![None; self.pieces.plan.tensors.len()]; self.files.len()];
        let mut digests = vec![0u64; self.pieces.plan.tensors.len()];
        let mut unfinished: Vec<_> =
            self.files.iter().map(|files| files.output.targets().map(|(file, _)| file).peekable()).collect();
        let set_of =
            |plan: &Plan| if plan.files[0].is_shard() { self.writer.set_digest(plan).map(Some) } else { Ok(None) };
        let sets = self.files.iter().map(|files| set_of(&files.output.plan)).collect::<Result<Vec<_>>>()?;
        let (mut early, mut flushed) = (BTreeMap::new(), Instant::now());
        for index in 0..=self.pieces.len() {
            let tensor = self.pieces.get(index).map_or(usize::MAX, |piece| piece.tensor);
            for ((files, unfinished), &set) in self.files.iter().zip(&mut unfinished).zip(&sets) {
                while let Some(file) = unfinished.next_if(|&file| files.output.plan.files[file].tensors.end <= tensor) {
                    if unfinished.peek().is_none() {
                        self.writer.model.check_unchanged()?;
                    }
                    self.complete(files, file, set, &digests)?;
                }
            }
            while tensor != usize::MAX && !early.contains_key(&index) {
                // Only an interruption ends the reports early with no error among them.
                let (index, result) = reports.recv().map_err(|_| Error::interrupted())?;
                early.insert(index, result);
            }
            let Some(done) = early.remove(&index).transpose()? else { break };
            digests[tensor] = digests[tensor].wrapping_add(done.digest);
            for (losses, loss) in losses.iter_mut().zip(done.losses) {
                if let Some(loss) = loss {
                    *losses[tensor].get_or_insert_default() += loss;
                }
            }
            // This keeps the disk busy while the encoders run, so that the last sync has little left to do.
            if flushed.elapsed() > FLUSH_INTERVAL {
                self.files.iter().try_for_each(OpenFiles::flush)?;
                flushed = Instant::now();
            }
        }
        Ok(losses)
    }

    /// `set` is there for a shard, and `digests` are of each tensor's input.
    fn complete(&self, files: &OpenFiles<'_>, file: usize, set: Option<u64>, digests: &[u64]) -> Result<()> {
        let (writer, plan) = (self.writer, &files.output.plan);
        let tensors = plan.files[file].tensors.clone();
        writer.monitor.check_interrupted()?;
        plan.tensors[tensors.clone()].iter().try_for_each(|tensor| writer.model.check_file_of(&tensor.source))?;
        let start = set.map_or(Ok(0), |set| writer.settings_digest(plan, set, file))?;
        let digest = digests[tensors].iter().fold(start, |sum, digest| sum.wrapping_add(*digest));
        Ok(files.complete(file, &plan.files[file].header(set.unwrap_or(0), digest))?)
    }
}
