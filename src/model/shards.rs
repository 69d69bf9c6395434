//! A model in several files, named `PREFIX-00001-of-00003.gguf`.

use std::path::{Path, PathBuf};

use super::remote::is_remote;
use crate::base::text::{printable, without_suffix};

pub const NUMBER_KEY: &str = "split.no";
pub const COUNT_KEY: &str = "split.count";
pub const TENSORS_KEY: &str = "split.tensors.count";
/// In each shard that qtool writes, for resuming: a hash of all that decided its bytes.
pub const DIGEST_KEY: &str = "qtool.source_digest";
/// The same in all the shards that belong together: a hash of the plan, the settings and a sample of the input.
pub const SET_KEY: &str = "qtool.set_digest";
/// What sets from before 0.5 have in its place, if they are equalized.
pub const SCALES_DIGEST_KEY: &str = "qtool.scales_digest";

/// `number` counts from 1.
pub fn name(prefix: &str, number: u64, count: u64) -> String {
    format!("{prefix}-{number:05}-of-{count:05}.gguf")
}

/// The parts of a shard's name: what comes before its number, that number, and the count.
pub fn parse_name(name: &str) -> Option<(&str, u64, u64)> {
    let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (prefix, number) = rest.rsplit_once('-')?;
    let five_digits = |text: &str| if text.len() == 5 { text.parse().ok() } else { None };
    Some((prefix, five_digits(number)?, five_digits(count)?))
}

/// All `count` shards, in order, given any of them; none if its name does not say the same.
pub fn siblings(path: &Path, count: u64) -> Option<Vec<PathBuf>> {
    let typed = path.file_name()?.to_str()?;
    let (plain, query) = match typed.find('?') {
        Some(at) if is_remote(path) => typed.split_at(at),
        _ => (typed, ""),
    };
    let (prefix, ..) =
        parse_name(plain).filter(|&(_, number, named)| named == count && (1..=count).contains(&number))?;
    Some((1..=count).map(|number| path.with_file_name(name(prefix, number, count) + query)).collect())
}

/// For `NAME.gguf.part1of2` or `NAME.gguf-split-a`, which are a file cut into bytes, `NAME.gguf`.
pub fn whole_of_part(path: &Path) -> Option<String> {
    let name = printable(path.file_name()?.as_encoded_bytes());
    let (stem, ending) = name.rsplit_once(".gguf")?;
    let is_numbered = ending.strip_prefix(".part").is_some_and(|rest| rest.contains("of"));
    (is_numbered || ending.starts_with("-split-")).then(|| format!("{stem}.gguf"))
}

/// The paths of `count` new shards, in place of the one file at `path`.
pub fn paths(path: &Path, count: usize) -> Vec<PathBuf> {
    let whole = path.file_name().unwrap_or_default().to_string_lossy();
    let prefix = parse_name(&whole).map_or_else(|| without_suffix(&whole, &[".gguf"]), |(prefix, ..)| prefix);
    (1..=count as u64).map(|number| path.with_file_name(name(prefix, number, count as u64))).collect()
}
