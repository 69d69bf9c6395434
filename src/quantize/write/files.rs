//! The files that a run writes. Each takes its name as soon as it is whole, so that a resumed run finds it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, RwLock};

use crate::output::{Batch, OutputError, PendingFile, Target};
use crate::quantize::plan::{Plan, PlannedTensor};
use crate::quantize::prepare::Prepared;
use crate::round::Journal;

/// One model to write.
pub struct Output {
    pub plan: Plan,
    pub prepared: Arc<Prepared>,
    /// For each of the plan's files.
    pub files: Vec<(PathBuf, FileState)>,
    /// Where its rounding is kept, if that can be resumed.
    pub journal: Option<Journal>,
}

/// What a run does about one file of its output.
pub enum FileState {
    Written(Target),
    /// An earlier run finished it.
    Kept,
    /// It is left to another job.
    Skipped,
}

impl Output {
    pub(in crate::quantize) fn writes(&self, tensor: usize) -> bool {
        self.target(self.plan.tensors[tensor].file).is_some()
    }

    /// Whether this run writes any of its files.
    pub fn is_written(&self) -> bool {
        self.targets().next().is_some()
    }

    /// The files that this run writes, by index.
    pub(in crate::quantize) fn targets(&self) -> impl Iterator<Item = (usize, &Target)> {
        (0..self.files.len()).filter_map(|file| Some((file, self.target(file)?)))
    }

    fn target(&self, file: usize) -> Option<&Target> {
        if let FileState::Written(target) = &self.files[file].1 { Some(target) } else { None }
    }
}

pub struct OpenFiles<'a> {
    pub output: &'a Output,
    batch: Batch,
    /// Each is created when it is first written to.
    open: Vec<RwLock<Option<PendingFile>>>,
    /// An earlier output must survive a failed run whole, so then no file is replaced before all are done.
    replaces: bool,
}

impl<'a> OpenFiles<'a> {
    /// `batch` has the output's targets.
    pub fn new(output: &'a Output, batch: Batch) -> Self {
        Self {
            output,
            batch,
            open: output.files.iter().map(|_| RwLock::new(None)).collect(),
            replaces: output.targets().any(|(_, target)| target.path().exists()),
        }
    }

    /// Writes part of a tensor, from its byte `start`.
    pub fn write(&self, tensor: &PlannedTensor, start: u64, bytes: &[u8]) -> Result<(), OutputError> {
        self.write_at(tensor.file, tensor.offset + start, bytes)
    }

    /// Pushes what has been written out to the disk.
    pub fn flush(&self) -> Result<(), OutputError> {
        self.open.iter().try_for_each(|file| file.read().expect(UNPOISONED).iter().try_for_each(PendingFile::sync))
    }

    /// For a file whose tensors are all there.
    pub fn complete(&self, file: usize, header: &[u8]) -> Result<(), OutputError> {
        self.write_at(file, 0, header)?;
        if self.replaces {
            return Ok(());
        }
        self.open[file].write().expect(UNPOISONED).take().map_or(Ok(()), PendingFile::finish)
    }

    /// Once every file is complete, those that have yet to take their names.
    pub fn into_pending(self) -> impl Iterator<Item = PendingFile> {
        self.open.into_iter().filter_map(|file| file.into_inner().expect(UNPOISONED))
    }

    fn write_at(&self, file: usize, offset: u64, bytes: &[u8]) -> Result<(), OutputError> {
        let Some(target) = self.output.target(file) else { return Ok(()) };
        loop {
            if let Some(pending) = &*self.open[file].read().expect(UNPOISONED) {
                return pending.write_at(offset, bytes);
            }
            let mut slot = self.open[file].write().expect(UNPOISONED);
            if slot.is_none() {
                *slot = Some(self.batch.create(target, self.output.plan.files[file].bytes)?);
            }
        }
    }
}

/// For the outputs that write a tensor, each one's index and plan for it, in groups that have the same bytes, which are encoded once.
pub fn by_type<'a>(files: &[OpenFiles<'a>], tensor: usize) -> Vec<Vec<(usize, &'a PlannedTensor)>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, OpenFiles { output, .. }) in files.iter().enumerate().filter(|(_, files)| files.output.writes(tensor)) {
        let planned = &output.plan.tensors[tensor];
        let blocks = planned.blocks.as_ref().map(|blocks| blocks.tensor.id());
        groups.entry((planned.to.name(), planned.gain.to_bits(), blocks)).or_default().push((index, planned));
    }
    groups.into_values().collect()
}

const UNPOISONED: &str = "nothing panics with the lock";
