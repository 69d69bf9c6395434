//! The small files of a release: its card, its plot and its checksums.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::card::{Card, Record, Scores};
use super::item::Kind;
use super::judge::Finished;
use super::options::ReleaseOptions;
use super::source::Source;
use crate::base::monitor::Monitor;
use crate::base::user_file;
use crate::error::Result;
use crate::import::{self, CARD};
use crate::output::{Batch, Inputs, Target};

pub const PLOT: &str = "divergence.svg";
const CHECKSUMS: &str = "SHA256SUMS";

pub struct Page {
    pub kind: Kind,
    pub path: PathBuf,
    pub bytes: u64,
    pub sha256: String,
}

/// Where they go.
pub struct Pages {
    card: Target,
    plot: Target,
    checksums: Target,
}

/// While it lasts, no other run can write them.
pub struct LockedPages(Pages, Batch);

impl Pages {
    /// Refuses now what could not be written in the end. It writes nothing.
    pub fn check(options: &ReleaseOptions, source: &Source) -> Result<Self> {
        let inputs = &Inputs::from_iter(import::files(&source.model).into_iter().chain(options.texts.clone()));
        let target = |name| Target::new(&options.folder.join(name), inputs, true);
        let pages = Self { card: target(CARD)?, plot: target(PLOT)?, checksums: target(CHECKSUMS)? };
        if pages.plot.path().exists() && !options.replaces {
            Target::for_report(pages.plot.path(), inputs)?;
        }
        text_of(pages.checksums.path())?;
        Ok(pages)
    }

    /// Those that the card records, if they are for this original and these texts.
    pub fn earlier_scores(&self, source: &Source) -> Result<Scores> {
        let Record { judged, mut scores, .. } = Record::of(&text_of(self.card.path())?);
        scores.retain(|_, scores| judged == judging_key(source) && scores.len() == source.texts.len().max(1));
        Ok(scores)
    }

    pub fn locked(self) -> Result<LockedPages> {
        let batch = Batch::new([&self.card, &self.plot, &self.checksums])?;
        Ok(LockedPages(self, batch))
    }
}

impl LockedPages {
    pub fn write(
        &self,
        source: &Source,
        files: &[Finished],
        (card, plot): (&Card, &str),
        monitor: &dyn Monitor,
    ) -> Result<Vec<Page>> {
        let Self(pages, batch) = self;
        let scores = files.iter().filter_map(|file| Some((file.key().into(), file.quality.as_ref()?.scores.clone())));
        let record = Record { judged: judging_key(source), scores: scores.collect(), ..Record::default() };
        // The card is read again, since its owner may have written in it while the files were made.
        let card = card.merged_into(&text_of(pages.card.path())?, record, monitor);
        let checksums = checksums(files, &text_of(pages.checksums.path())?);

        let write = |(kind, target, text): (Kind, &Target, &str)| {
            if !std::fs::read(target.path()).is_ok_and(|old| old == text.as_bytes()) {
                let pending = batch.create(target, text.len() as u64)?;
                pending.write_at(0, text.as_bytes())?;
                pending.finish()?;
            }
            Ok(Page {
                kind,
                path: target.path().into(),
                bytes: text.len() as u64,
                sha256: hex::encode(Sha256::digest(text)),
            })
        };
        [
            (Kind::Plot, &pages.plot, plot),
            (Kind::Card, &pages.card, &card),
            (Kind::Checksums, &pages.checksums, &checksums),
        ]
        .into_iter()
        .map(write)
        .collect()
    }
}

/// For `sha256sum -c`. The card is not among them, since it is there to be edited. Lines for other kinds of file are the owner's.
fn checksums(files: &[Finished], old: &str) -> String {
    let mut text = String::new();
    for part in files.iter().flat_map(|file| file.file.parts()) {
        let name = part.path.file_name().unwrap_or_default().to_string_lossy();
        let escaped = name.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r");
        text += &format!("{}{}  {escaped}\n", if escaped == name { "" } else { "\\" }, part.sha256);
    }
    text.extend(old.lines().filter(|line| !line.ends_with(".gguf")).map(|line| format!("{line}\n")));
    text
}

fn judging_key(source: &Source) -> String {
    format!("{:016x}", source.judging_digest())
}

/// Empty if there is no such file.
fn text_of(path: &Path) -> Result<String> {
    if path.exists() { user_file::read_text(path) } else { Ok(String::new()) }
}
