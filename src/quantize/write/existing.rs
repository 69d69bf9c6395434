//! Whether files that are there already hold the model that a run would write.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::pieces::Pieces;
use super::writer::Writer;
use crate::base::handle::Handle;
use crate::error::{Error, Result};

use crate::quantize::encode::Transcoder;
use crate::quantize::plan::Plan;

impl Writer<'_> {
    /// `paths` has an existing file for each of the plan's.
    pub fn is_written(&self, plan: &Plan, paths: &[PathBuf]) -> Result<bool> {
        if !plan.files[0].is_shard() {
            return self.has_the_same_bytes(plan, &paths[0]);
        }
        let set = self.set_digest(plan)?;
        for (file, path) in paths.iter().enumerate() {
            if !self.is_finished(path, plan, set, file)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A whole file has no digest, so that equal models are equal files. It is encoded again, up to the first difference.
    fn has_the_same_bytes(&self, plan: &Plan, path: &Path) -> Result<bool> {
        let file = Handle::open(path, false)?;
        let holds = |offset: u64, wanted: &[u8], found: &mut Vec<u8>| {
            found.resize(wanted.len(), 0);
            file.read_exact_at(found, offset).is_ok() && found == wanted
        };
        if path.metadata()?.len() != plan.files[0].bytes || !holds(0, &plan.files[0].header(0, 0), &mut Vec::new()) {
            return Ok(false);
        }
        let pieces = Pieces::new(plan, 0..plan.tensors.len());
        let matches = (0..pieces.len()).into_par_iter().map_init(
            <(Transcoder, [Vec<u8>; 3], Option<_>)>::default,
            |(transcoder, [input, output, found], importance), index| {
                self.monitor.check_interrupted()?;
                let piece = pieces.get(index).expect("the index is in range");
                let planned = &plan.tensors[piece.tensor];
                let (start, bytes) = planned.to.extent(&piece.weights);
                piece.read(plan, input)?;
                if planned.is_copied() {
                    return Ok(holds(planned.offset + start, input, found));
                }
                let encoding = planned.encoding(&self.settings)?;
                // Held so that an estimate is not made again for each piece.
                *importance = encoding.importance.clone();
                output.resize(bytes, 0);
                transcoder.convert(&planned.source, piece.weights.start, input, &encoding, output)?;
                Ok::<_, Error>(holds(planned.offset + start, output, found))
            },
        );
        matches.find_any(|result| !matches!(result, Ok(true))).unwrap_or(Ok(true))
    }
}
