//! Hashes of all that decides a shard's bytes: the release, the plan, each tensor's scaling and encoding, and the input's own
//! bytes. They are the same on any machine, tell a resumed run what it may keep, and tell a reader which shards belong together.

use std::fs::File;
use std::io::Read;
use std::num::Wrapping;
use std::path::Path;

use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use super::pieces::{Piece, Pieces};
use super::writer::Writer;
use crate::base::monitor::Monitor;
use crate::error::{Error, Result};
use crate::model::reader::sum_pieces;
use crate::model::{Model, gguf};
use crate::quantize::plan::Plan;

pub(super) fn of_piece(piece: &Piece, input: &[u8]) -> u64 {
    xxh3_64_with_seed(input, (piece.tensor as u64).rotate_left(40) ^ piece.weights.start)
}

/// Of all of a model's keys and weights.
pub fn input_digest(model: &Model, monitor: &dyn Monitor) -> Result<u64> {
    let mut hash = Xxh3::new();
    hash.update(&gguf::lay_out(model.metadata(), &[]).header);
    for tensor in model.tensors() {
        monitor.check_interrupted()?;
        let Wrapping(weights) = sum_pieces(tensor.weights(), |blocks: &mut Vec<u8>, range| {
            let (start, _) = tensor.format().extent(&range);
            Ok(Wrapping(xxh3_64_with_seed(tensor.read_blocks(&range, blocks)?, start)))
        })?;
        hash.update(format!("{} {:?} {} {weights}", tensor.name(), tensor.shape(), tensor.format()).as_bytes());
    }
    Ok(hash.digest())
}

impl Writer<'_> {
    /// What all the shards share. It only samples the input, since a job that writes one shard reads little else.
    pub fn set_digest(&self, plan: &Plan) -> Result<u64> {
        let mut hash = Xxh3::new();
        hash.update(format!("{} {:?}", env!("CARGO_PKG_VERSION"), self.settings.effort).as_bytes());
        plan.files.iter().for_each(|file| hash.update(&file.header(0, 0)));
        if let Some(digest) = self.rounding_digest {
            hash.update(&digest.to_le_bytes());
        }
        for planned in &plan.tensors {
            planned.source.fingerprint(&mut hash);
            let importance = self.settings.importance.known(&planned.source);
            hash.update(importance.map_or(&[], |columns| bytemuck::cast_slice(&columns.values)));
        }
        self.model.sample(&mut hash)?;
        Ok(hash.digest())
    }

    /// All but the input's bytes. The parts add up, so pieces may come in any order.
    pub(super) fn settings_digest(&self, plan: &Plan, set: u64, file: usize) -> Result<u64> {
        let mut hash = Xxh3::with_seed(set);
        for planned in plan.tensors[plan.files[file].tensors.clone()].iter().filter(|planned| !planned.is_copied()) {
            planned.encoding(&self.settings)?.fingerprint(&mut hash);
        }
        Ok(hash.digest())
    }

    /// Whether `path` is the very shard that this run would write. It reads that shard's part of the input.
    pub fn is_finished(&self, path: &Path, plan: &Plan, set: u64, file: usize) -> Result<bool> {
        let planned = &plan.files[file];
        let mut header = planned.header(0, 0);
        let has_the_size = path.metadata().is_ok_and(|status| status.is_file() && status.len() == planned.bytes);
        if !has_the_size || File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_err() {
            return Ok(false);
        }
        Ok(header == planned.header(set, self.digest(plan, set, file)?))
    }

    /// Of every file. It reads all of the input.
    pub fn whole_digest(&self, plan: &Plan) -> Result<u64> {
        let set = self.set_digest(plan)?;
        (0..plan.files.len()).try_fold(0u64, |sum, file| Ok(sum.wrapping_add(self.digest(plan, set, file)?)))
    }

    fn digest(&self, plan: &Plan, set: u64, file: usize) -> Result<u64> {
        let pieces = Pieces::new(plan, plan.files[file].tensors.clone());
        let digests = (0..pieces.len()).into_par_iter().with_min_len(16).map_init(Vec::new, |input, index| {
            self.monitor.check_interrupted()?;
            let piece = pieces.get(index).expect("the index is in range");
            piece.read(plan, input)?;
            Ok::<_, Error>(of_piece(&piece, input))
        });
        let digest = digests.try_reduce(|| 0, |a, b| Ok(a.wrapping_add(b)))?;
        Ok(digest.wrapping_add(self.settings_digest(plan, set, file)?))
    }
}
