//! From a model to a folder that is ready for the Hugging Face Hub. The work is that of `quantize`, `inspect` and `eval`.
//!
//! The folder holds nothing but what is published. Each GGUF records what it was made from, and the card records what was
//! measured, so a later run can tell what is left to do.

mod card;
mod folder;
mod forecast;
mod item;
mod items;
mod judge;
mod make;
mod options;
mod publish;
mod source;

pub use card::{Card, Score};
use folder::Folder;
pub use item::Kind;
pub use judge::{Finished, Quality};
pub use make::{Forecast, Listener};
pub use options::ReleaseOptions;
use publish::{LockedPages, Pages};
pub use publish::{PLOT, Page};
pub use source::Source;

use crate::base::monitor::Monitor;
use crate::error::Result;

/// A folder whose GGUF files are all made, checked and judged. No other run can write it until this is dropped.
pub struct Released {
    pub source: Source,
    /// The models come first, from the smallest.
    pub files: Vec<Finished>,
    pages: LockedPages,
}

/// None for a dry run.
pub fn release(
    options: &ReleaseOptions,
    listener: &mut dyn Listener,
    monitor: &dyn Monitor,
) -> Result<Option<Released>> {
    let source = Source::open(options, monitor)?;
    let items = items::all(&source, options, &Folder::read(&options.folder)?, monitor)?;
    let pages = Pages::check(options, &source)?;
    let scores = pages.earlier_scores(&source)?;
    let work = make::Work::plan(options, &source, &items, &scores, monitor)?;
    if options.dry_run {
        return work.run(listener, monitor).map(|()| None);
    }
    let pages = pages.locked()?;
    work.run(listener, monitor)?;

    let folder = Folder::read(&options.folder)?;
    let files = judge::finish(&source, &items, &folder, (&scores, &options.device), monitor)?;
    folder.tidy(&items, monitor)?;
    Ok(Some(Released { source, files, pages }))
}

impl Released {
    /// Writes the card, the plot and the checksums, each only if it has changed.
    pub fn publish(&self, card: &Card, plot: &str, monitor: &dyn Monitor) -> Result<Vec<Page>> {
        self.pages.write(&self.source, &self.files, (card, plot), monitor)
    }

    pub fn passed(&self) -> bool {
        self.files.iter().all(|file| file.problems.is_empty())
    }
}
