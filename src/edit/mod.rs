//! Changing a GGUF's keys. Its tensor table and its tensors' bytes are copied as they are.

mod change;
mod intent;
mod tokens;

use std::path::{Path, PathBuf};

pub use change::{Change, Difference};

use crate::base::monitor::{Monitor, Stage};
use crate::check;
use crate::error::{Context, Result, ensure};
use crate::model::{Container, Inventory, Metadata, Model, is_remote, shards};
use crate::output::{Batch, Inputs, PendingFile, Target, finish_all, is_same_place};

const STEP_BYTES: usize = 4 << 20;

pub struct EditOptions {
    pub inputs: Vec<PathBuf>,
    /// By default the inputs are replaced. For several, it is a folder.
    pub output: Option<PathBuf>,
    /// Whether that output may exist.
    pub replace: bool,
    pub changes: Vec<Change>,
    pub dry_run: bool,
}

pub struct Edit {
    model: Model,
    edited: Metadata,
    /// Without the changes that leave a value as it was.
    pub differences: Vec<Difference>,
    /// For the model's files, from the first on. In place, only that one is written: the others have no keys to change.
    pub targets: Vec<Target>,
}

/// `before_writing` is shown the changes once they have been checked for every model. From then on the run may have temporary
/// files.
pub fn edit(
    options: &EditOptions,
    before_writing: impl FnOnce(&[Edit]) -> Result<()>,
    monitor: &dyn Monitor,
) -> Result<Vec<Edit>> {
    let mut edits = Vec::<Edit>::new();
    for input in &options.inputs {
        // A pattern such as `*.gguf` names each shard of a model.
        if !edits.iter().flat_map(|edit| edit.model.files()).any(|file| is_same_place(file, input)) {
            edits.push(Edit::plan(input, options)?);
        }
    }
    let paths = Vec::from_iter(edits.iter().flat_map(|edit| &edit.targets).map(Target::path));
    for (index, path) in paths.iter().enumerate() {
        let is_taken = paths[..index].iter().any(|earlier| is_same_place(earlier, path));
        ensure!(
            !is_taken,
            Invalid,
            "several files would be written to {}; give them a folder and names that differ",
            path.display()
        );
    }
    before_writing(&edits)?;
    if !options.dry_run {
        edits.iter().try_for_each(|edit| edit.write(monitor))?;
    }
    Ok(edits)
}

impl Edit {
    pub fn path(&self) -> &Path {
        self.model.path()
    }

    fn plan(path: &Path, options: &EditOptions) -> Result<Self> {
        let input = path.display();
        ensure!(options.dry_run || !is_remote(path), Invalid, "{input} is a URL; download it to edit it");
        let inventory = Inventory::of(path)?;
        ensure!(
            inventory.container == Container::Gguf,
            Unsupported,
            "{input} is safetensors, and only a GGUF can be edited"
        );
        let model = inventory.into_model()?;

        let (edited, mut differences) = change::apply_all(&options.changes, model.metadata()).context(&input)?;
        differences.retain(|difference| difference.before != difference.after);
        let added = check::Header::of(&model).added_in(&model.derive(edited.clone(), model.tensors().to_vec()));
        ensure!(added.is_empty(), Invalid, "{input} would fail its check, so nothing is written: {}", added.join("; "));
        let files = Vec::from_iter(model.files().map(Path::to_owned));
        let targets = match &options.output {
            None if differences.is_empty() => Vec::new(),
            None => vec![Target::new(&files[0], &Inputs::default(), true)?],
            Some(output) => {
                let output = if output.is_dir() || output.to_string_lossy().ends_with(std::path::is_separator) {
                    output.join(files[0].file_name().unwrap_or_default())
                } else {
                    output.clone()
                };
                let paths = if files.len() > 1 { shards::paths(&output, files.len()) } else { vec![output] };
                let inputs = Inputs::from_iter(files.into_iter().chain(options.inputs.clone()));
                let target = |path: &PathBuf| Target::new(path, &inputs, options.replace || options.dry_run);
                paths.iter().map(target).collect::<Result<_, _>>()?
            }
        };
        Ok(Self { model, edited, differences, targets })
    }

    /// No file takes its name until all are whole.
    fn write(&self, monitor: &dyn Monitor) -> Result<()> {
        let written = self.model.files().take(self.targets.len());
        let bytes = written.map(|path| path.metadata().map_or(0, |status| status.len())).sum();
        self.targets.iter().take(1).try_for_each(|first| first.check_room(bytes))?;
        // No other run can write the targets from here on. One that has finished since the keys were read must not be undone.
        let batch = Batch::new(&self.targets)?;
        self.model.check_current()?;
        let copy = |(index, target)| self.copy(&batch, index, target, monitor);
        let copies = self.targets.iter().enumerate().map(copy).collect::<Result<Vec<_>>>()?;
        self.model.check_current()?;
        self.model.close_files();
        Ok(finish_all(copies)?)
    }

    fn copy(&self, batch: &Batch, index: usize, target: &Target, monitor: &dyn Monitor) -> Result<PendingFile> {
        let (header, data) = self.model.with_keys(index, (index == 0).then_some(&self.edited))?;
        let (shift, bytes) = (header.len() as u64, data.end - data.start);
        let (copy, mut buffer) = (batch.create(target, shift + bytes)?, Vec::new());
        copy.write_at(0, &header)?;
        monitor.start(Stage::Copying, bytes);
        for done in (0..bytes).step_by(STEP_BYTES) {
            monitor.check_interrupted()?;
            buffer.resize((bytes - done).min(STEP_BYTES as u64) as usize, 0);
            self.model.read_file(index, data.start + done, &mut buffer).context("cannot copy the tensors")?;
            copy.write_at(shift + done, &buffer)?;
            monitor.advance(buffer.len() as u64);
        }
        Ok(copy)
    }
}
