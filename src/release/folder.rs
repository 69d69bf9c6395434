//! The GGUF files that are in a release's folder.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::item::Item;
use crate::base::monitor::Monitor;
use crate::base::text::{listing, printable_path};
use crate::error::{Context, Result, ensure};
use crate::model::{Inventory, Model, shards};
use crate::quantize::plan::PlanOptions;
use crate::round::Journal;

/// By name.
pub struct Folder(Vec<File>);

struct File {
    path: PathBuf,
    /// For a shard, the path without its number.
    whole: PathBuf,
    /// What a release recorded in it.
    stamp: Option<String>,
    /// Only the first of a model's shards has its keys.
    is_later_shard_of_ours: bool,
}

impl Folder {
    pub fn read(folder: &Path) -> Result<Self> {
        let entries = match folder.read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self(Vec::new())),
            entries => entries.context(folder.display())?,
        };
        let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "gguf"));
        paths.sort();
        Ok(Self(paths.into_iter().map(File::read).collect()))
    }

    /// The paths, without any shard's number, of what earlier releases made.
    pub fn released(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|file| file.stamp.is_some()).map(|file| file.whole.as_path())
    }

    /// None unless it is whole and up to date. With it comes whether it was calibrated.
    pub fn find(&self, item: &Item) -> Option<(Model, bool)> {
        self.files_of(item).find_map(|file| {
            let is_calibrated = item.accepts(file.stamp.as_deref()?)?;
            Some((Model::open(&file.path).ok()?, is_calibrated))
        })
    }

    /// Refuses a file that is in the item's way, unless a release made it.
    pub fn check_is_ours(&self, item: &Item) -> Result<()> {
        for file in self.files_of(item) {
            ensure!(
                file.is_ours(),
                Invalid + ReplaceOutput,
                "{} already exists, and no release made it",
                file.path.display()
            );
        }
        Ok(())
    }

    /// Once all the items are made. It removes what earlier runs left in their names, and warns of any other model.
    pub fn tidy(&self, items: &[Item], monitor: &dyn Monitor) -> Result<()> {
        let models = Vec::from_iter(items.iter().filter_map(|item| self.find(item)));
        let mut strays = Vec::new();
        for file in &self.0 {
            if models.iter().any(|(model, _)| model.files().any(|path| path == file.path)) {
                continue;
            }
            if file.is_ours() && items.iter().any(|item| item.path == file.whole) {
                std::fs::remove_file(&file.path).context(file.path.display())?;
            } else {
                strays.push(printable_path(&file.path));
            }
        }
        items.iter().filter_map(|item| Journal::left_for(&item.path)).for_each(|journal| journal.remove());
        if !strays.is_empty() {
            monitor.warn(&format!("an upload would also take what is no part of this release: {}", listing(strays, 5)));
        }
        Ok(())
    }

    fn files_of(&self, item: &Item) -> impl Iterator<Item = &File> {
        self.0.iter().filter(|file| file.whole == item.path)
    }
}

impl File {
    fn read(path: PathBuf) -> Self {
        let keys = Inventory::keys_of_file(&path).unwrap_or_default();
        let shard = path.file_name().and_then(|name| shards::parse_name(name.to_str()?));
        Self {
            whole: shard.map_or_else(|| path.clone(), |(prefix, ..)| path.with_file_name(format!("{prefix}.gguf"))),
            stamp: keys.text(PlanOptions::STAMP_KEY).map(str::to_owned),
            is_later_shard_of_ours: shard.is_some_and(|(_, number, _)| number > 1)
                && keys.get(shards::DIGEST_KEY).is_some(),
            path,
        }
    }

    fn is_ours(&self) -> bool {
        self.stamp.is_some() || self.is_later_shard_of_ours
    }
}
