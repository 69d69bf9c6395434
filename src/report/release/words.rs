//! What the card and the terminal both say of a file.

use crate::base::text::{listing, printable};
use crate::forward::Estimate;
use crate::release::{Finished, Score, Source};

/// Of its first shard, if it has several.
pub fn file_name(file: &Finished) -> String {
    printable(file.file.path.file_name().unwrap_or_default().as_encoded_bytes())
}

/// It follows the file's name.
pub fn flaw(file: &Finished) -> Option<String> {
    if !file.problems.is_empty() {
        return Some(format!("fails its check: {}", printable(listing(&file.problems, 2).as_bytes())));
    }
    let winner = file.quality.as_ref()?.beaten_by.as_ref()?;
    Some(format!("is beaten by {winner}, which is no larger and has a lower divergence"))
}

pub fn estimate(score: Score) -> Estimate {
    Estimate { mean: score.kld.into(), standard_error: score.error.into() }
}

/// Without their folders, which are often private.
pub fn text_names(source: &Source) -> Vec<String> {
    let name = |path: &str| printable(std::path::Path::new(path).file_name().unwrap_or_default().as_encoded_bytes());
    source.texts.iter().map(|text| name(&text.name)).collect()
}

pub fn judged_on(source: &Source) -> String {
    if source.texts.is_empty() {
        return "the model's own text, which it wrote apart from any that it was calibrated on".into();
    }
    text_names(source).join(", ")
}
