//! A hash of all that decides a shard's bytes: the release, the plan, each tensor's scaling and encoding, and
//! the input's own bytes. It is the same on any machine, and tells a resumed run what it may keep.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use super::pieces::{Piece, Pieces};
use super::writer::Writer;
use crate::error::{Error, Result};
use crate::quantize::plan::Plan;

pub(super) fn of_piece(piece: &Piece, input: &[u8]) -> u64 {
    xxh3_64_with_seed(input, (piece.tensor as u64).rotate_left(40) ^ piece.weights.start)
}

impl Writer<'_> {
    /// All but the input's bytes. The parts add up, so pieces may come in any order.
    pub(super) fn settings_digest(&self, plan: &Plan, file: usize) -> Result<u64> {
        let mut hash = Xxh3::new();
        hash.update(env!("CARGO_PKG_VERSION").as_bytes());
        hash.update(&plan.files[0].header(0));
        if let Some(calibration) = self.calibration {
            hash.update(bytemuck::cast_slice(&calibration.chunks(self.monitor)?.tokens));
        }
        for planned in &plan.tensors[plan.files[file].tensors.clone()] {
            planned.source.fingerprint(&mut hash);
            if !planned.is_copied() {
                self.settings.encoding(&planned.source, planned.to)?.fingerprint(&mut hash);
            }
        }
        Ok(hash.digest())
    }

    /// Whether `path` is the very shard that this run would write. It reads that shard's part of the input.
    pub fn is_finished(&self, path: &Path, plan: &Plan, file: usize) -> Result<bool> {
        let planned = &plan.files[file];
        let mut header = planned.header(0);
        let has_the_size = path.metadata().is_ok_and(|status| status.is_file() && status.len() == planned.bytes);
        if !has_the_size || File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_err() {
            return Ok(false);
        }
        Ok(header == planned.header(self.digest(plan, file)?))
    }

    /// Of every file. It reads all of the input.
    pub(super) fn whole_digest(&self, plan: &Plan) -> Result<u64> {
        (0..plan.files.len()).try_fold(0u64, |sum, file| Ok(sum.wrapping_add(self.digest(plan, file)?)))
    }

    fn digest(&self, plan: &Plan, file: usize) -> Result<u64> {
        let pieces = Pieces::new(plan, plan.files[file].tensors.clone());
        let digests = (0..pieces.len()).into_par_iter().with_min_len(16).map_init(Vec::new, |input, index| {
            self.monitor.check_interrupted()?;
            let piece = pieces.get(index).expect("the index is in range");
            piece.read(plan, input)?;
            Ok::<_, Error>(of_piece(&piece, input))
        });
        let digest = digests.try_reduce(|| 0, |a, b| Ok(a.wrapping_add(b)))?;
        Ok(digest.wrapping_add(self.settings_digest(plan, file)?))
    }
}
