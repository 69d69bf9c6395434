//! The folder in which a long run keeps its work, so that a later one can go on from the last layer that it saved.
//!
//! `weights` has the blocks so far. `state` has the streams' floats, then a JSON record, and then that record's length.
//! `scales` has the number of distilling's steps so far, and then its floats. Files `text-*` have what the model wrote, and the types that were chosen. Only the release that made them reads them: the digest covers its version.
//! The file `qtool-run` comes first, and says that the folder is ours.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use faer::MatRef;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::store::{BlockStore, Layout};
use crate::base::lock::locked;
use crate::error::{Context, Error, ErrorKind, Remedy, Result, ensure, error};
use crate::forward::{Backend, Shaped, State};

use crate::base::monitor::Monitor;
use crate::output::{Inputs, Target, sweep};

const MARK: &str = "qtool-run";
const WEIGHTS: &str = "weights";
const STATE: &str = "state";
const SCALES: &str = "scales";
const TEXT: &str = "text-";
/// The work between two saves is at least so many times what a save takes.
const WORK_PER_SAVE: u32 = 20;

pub struct Journal {
    folder: PathBuf,
    resumes: bool,
}

/// The saved states of a pass.
pub(super) struct Checkpoints {
    state_path: PathBuf,
    digest: u64,
    next_save: Mutex<Instant>,
}

#[derive(Serialize, Deserialize)]
struct Record<T> {
    digest: u64,
    tally: T,
    /// With the rows and columns of each matrix. None once the pass is complete.
    state: Option<State<(usize, usize)>>,
}

/// A tally, and the state that goes with it.
type Saved<T, M> = (T, Option<State<M>>);

impl Journal {
    /// Beside `output`. It refuses a folder of someone else's, and to start over another run's work unless it may replace that.
    pub fn new(output: &Path, resumes: bool, replaces: bool) -> Result<Self> {
        let folder = folder_for(output);
        let is_empty = folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        ensure!(
            folder.symlink_metadata().is_err() || is_empty || folder.join(MARK).exists(),
            Invalid,
            "{} is where this run would keep its work, and holds something else; move it, or choose another output",
            folder.display()
        );
        let journal = Self { folder, resumes };
        ensure!(
            resumes || replaces || !journal.has_work(),
            Invalid + ResumeOrReplace,
            "{} has an unfinished run",
            journal.folder.display()
        );
        Ok(journal)
    }

    /// For a run that keeps no journal, and would put a poorer model where an interrupted one is to go.
    pub fn check_none_for(output: &Path) -> Result<()> {
        let folder = folder_for(output);
        ensure!(
            !folder.join(MARK).exists(),
            Invalid + FinishOrReplace,
            "{} has an unfinished run, which is to make a better {} than this one would",
            folder.display(),
            output.display()
        );
        Ok(())
    }

    /// What an earlier run has left for this output, if anything.
    pub fn left_for(output: &Path) -> Option<Self> {
        Some(Self { folder: folder_for(output), resumes: true }).filter(|journal| journal.folder.is_dir())
    }

    /// Makes the folder, before any long work.
    pub fn begin(&self) -> Result<()> {
        let note = "qtool keeps the work of an unfinished run here, and removes it when the run ends.\n";
        // Not by way of a hidden folder, which a kill would leave here with no mark beside it.
        let mark = || fs::create_dir_all(&self.folder).and_then(|()| fs::write(self.folder.join(MARK), note));
        mark().with_context(|| format!("cannot write {}", self.folder.display()))
    }

    /// Where to save the text that `key` stands for, and that text if an earlier run wrote it.
    pub fn text(&self, key: u64) -> Result<(Target, Option<String>)> {
        let path = self.folder.join(format!("{TEXT}{key:016x}"));
        let earlier = if self.resumes { fs::read_to_string(&path).ok() } else { None };
        Ok((Target::new(&path, &Inputs::default(), true)?, earlier))
    }

    /// `digest` stands for all that decides the blocks.
    pub(super) fn open(
        &self,
        layout: &Layout<'_>,
        digest: u64,
        monitor: &dyn Monitor,
    ) -> Result<(BlockStore, Checkpoints)> {
        let (path, state_path) = (self.folder.join(WEIGHTS), self.folder.join(STATE));
        let is_ours = self.resumes
            && path.metadata().is_ok_and(|status| status.len() == layout.bytes())
            && read_record::<serde::de::IgnoredAny>(&state_path).is_ok_and(|(record, _)| record.digest == digest);
        if !is_ours {
            let _ = fs::remove_file(self.folder.join(SCALES));
            if fs::remove_file(&state_path).is_ok() && self.resumes {
                monitor.warn(&format!(
                    "{} came from another input, text or plan, so the run starts again",
                    self.folder.display()
                ));
            }
            Target::new(&path, &Inputs::default(), true)?.create(layout.bytes())?.finish()?;
        }
        Ok((BlockStore::open(&path, layout)?, Checkpoints { state_path, digest, next_save: Instant::now().into() }))
    }

    /// Says where the work is kept, if this error leaves some that is worth going on from.
    pub(super) fn mention(&self, error: Error) -> Error {
        match error.kind == ErrorKind::Interrupted && self.has_work() {
            true => error!(Interrupted, "interrupted; the finished layers are in {}", self.folder.display())
                .with_remedy(Remedy::Resume),
            false => error,
        }
    }

    /// Once the output is whole. Files that are not ours stay, and the folder with them.
    pub fn remove(&self) {
        // A kill may have come between the last two steps.
        if fs::remove_dir(&self.folder).is_ok() || !self.folder.join(MARK).exists() {
            return;
        }
        sweep(&self.folder);
        self.remove_layers();
        let is_text = |name: &str| {
            name.strip_prefix(TEXT).is_some_and(|key| key.len() == 16 && u64::from_str_radix(key, 16).is_ok())
        };
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(is_text) {
                let _ = fs::remove_file(entry.path());
            }
        }
        let _ = fs::remove_file(self.folder.join(MARK));
        let _ = fs::remove_dir(&self.folder);
    }

    /// Once the output is whole, while other outputs may still need its texts.
    pub fn remove_layers(&self) {
        for name in [SCALES, STATE, WEIGHTS] {
            let _ = fs::remove_file(self.folder.join(name));
        }
    }

    /// Whether it holds finished layers.
    pub fn has_work(&self) -> bool {
        self.folder.join(STATE).exists()
    }
}

fn folder_for(output: &Path) -> PathBuf {
    output.with_added_extension("resume")
}

impl Checkpoints {
    pub fn is_due(&self) -> bool {
        Instant::now() >= *locked(&self.next_save)
    }

    pub fn save<B: Backend>(
        &self,
        backend: &B,
        blocks: &BlockStore,
        tally: &impl Serialize,
        state: Option<&State<B::Matrix>>,
    ) -> Result<()> {
        let (started, target) = (Instant::now(), Target::new(&self.state_path, &Inputs::default(), true)?);
        let pending = target.create(0)?;
        let end = Cell::new(0);
        let append =
            |bytes: &[u8]| Ok::<_, Error>(pending.write_at(end.replace(end.get() + bytes.len() as u64), bytes)?);
        let store = |matrix: &B::Matrix| {
            append(bytemuck::cast_slice(&backend.to_vec(matrix)?)).map(|()| (matrix.rows(), matrix.columns()))
        };
        let state = state.map(|state| state.try_map(store)).transpose()?;
        let record = serde_json::to_vec(&Record { digest: self.digest, tally, state })?;
        append(&[&record[..], &(record.len() as u32).to_le_bytes()].concat())?;
        // A state must never name blocks that a power cut could still take back.
        blocks.sync()?;
        pending.finish()?;
        self.saved_since(started);
        Ok(())
    }

    /// Whether the pass over the text is complete.
    pub fn is_complete(&self) -> bool {
        read_record::<serde::de::IgnoredAny>(&self.state_path).is_ok_and(|(record, _)| record.state.is_none())
    }

    pub fn save_training(&self, steps: usize, states: Vec<&mut [u8]>) -> Result<()> {
        let (started, target) =
            (Instant::now(), Target::new(&self.state_path.with_file_name(SCALES), &Inputs::default(), true)?);
        let (pending, mut end) = (target.create(0)?, 0);
        for bytes in
            [&mut (steps as u64).to_le_bytes()[..]].into_iter().chain(states.into_iter().map(|bytes| &mut *bytes))
        {
            pending.write_at(end, bytes)?;
            end += bytes.len() as u64;
        }
        pending.finish()?;
        self.saved_since(started);
        Ok(())
    }

    /// Returns how many steps had been taken. With none, the states stay as they are.
    pub fn load_training(&self, states: Vec<&mut [u8]>) -> Result<usize> {
        let (path, mut steps) = (self.state_path.with_file_name(SCALES), [0; 8]);
        if let Ok(mut file) = File::open(&path) {
            file.read_exact(&mut steps)
                .and_then(|()| states.into_iter().try_for_each(|bytes| file.read_exact(bytes)))
                .context(path.display())?;
        }
        Ok(u64::from_le_bytes(steps) as usize)
    }

    fn saved_since(&self, started: Instant) {
        *locked(&self.next_save) = Instant::now() + WORK_PER_SAVE * started.elapsed();
    }

    /// What was saved last, by this run or an earlier one.
    pub fn load<B: Backend, T: DeserializeOwned>(&self, backend: &B) -> Result<Option<Saved<T, B::Matrix>>> {
        let load = || {
            let (Record { tally, state, .. }, mut file) = read_record(&self.state_path)?;
            let bytes = file.metadata()?.len();
            let matrix = |&(rows, columns): &(usize, usize)| {
                ensure!((rows.saturating_mul(columns) as u64) < bytes, Damaged, "it is cut short");
                let mut values = vec![0f32; rows * columns];
                file.read_exact(bytemuck::cast_slice_mut(&mut values))?;
                Ok(backend.upload(MatRef::from_column_major_slice(&values, rows, columns)))
            };
            Ok::<_, Error>((tally, state.map(|state| state.try_map(matrix)).transpose()?))
        };
        if !self.state_path.exists() {
            return Ok(None);
        }
        load().map(Some).context(self.state_path.display())
    }
}

/// The file is left at its start.
fn read_record<T: DeserializeOwned>(path: &Path) -> Result<(Record<T>, File)> {
    let (mut file, mut length) = (File::open(path)?, [0; 4]);
    file.seek(SeekFrom::End(-4))?;
    file.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length);
    file.seek(SeekFrom::End(-4 - i64::from(length)))?;
    let record = serde_json::from_reader(std::io::BufReader::new((&file).take(length.into())))?;
    file.rewind()?;
    Ok((record, file))
}
