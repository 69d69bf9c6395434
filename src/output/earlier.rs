//! Telling what an existing file is, before it is replaced without being asked for.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use xxhash_rust::xxh3::Xxh3;

/// Above any report but a plan, which shows what it is in its first line.
const MOST_READ: u64 = 16 << 20;
/// Each kind of report but Markdown: how it starts, and what it has besides.
const SIGNATURES: [(&str, &[&str]); 6] = [
    ("<svg", &["<desc>Made by qtool</desc>"]),
    ("<!DOCTYPE html>", &["<footer>Made by <code>qtool"]),
    ("<?xml", &[r#"<testsuites name="qtool "#]),
    ("{", &[r#""qtool_plan""#]),
    ("{", &[r#""schema""#, r#""qtool_version""#]),
    ("{", &[r#""schema""#, r#""adapter""#, r#""entries""#]),
];
/// One of these is in the first line of each CSV report.
const CSV_COLUMNS: [&str; 2] = [",median_us,spread_percent,", ",perplexity,perplexity_error"];

/// Markdown with a hash of itself in a last line, which renderers do not show. People go on to write in such files, and
/// the hash tells whether someone has.
pub fn sealed(markdown: &str) -> String {
    format!("{markdown}\n{}\n", seal(markdown))
}

fn seal(markdown: &str) -> String {
    let mut hash = Xxh3::new();
    // By lines, since git may have changed their ends.
    markdown.trim_end().lines().for_each(|line| hash.update(line.as_bytes()));
    format!("[//]: # (qtool report {:016x})", hash.digest())
}

/// Whether nothing of anyone's would be lost with the file: it is empty, or a report of qtool's.
pub(super) fn is_report(path: &Path) -> io::Result<bool> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MOST_READ).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let (text, first_line) = (text.trim(), text.lines().next().unwrap_or_default());
    let has_signature =
        |(start, parts): &(&str, &[&str])| text.starts_with(start) && parts.iter().all(|part| text.contains(part));
    Ok(text.is_empty()
        || text.rsplit_once('\n').is_some_and(|(markdown, last_line)| last_line == seal(markdown))
        || SIGNATURES.iter().any(has_signature)
        || CSV_COLUMNS.iter().any(|columns| first_line.contains(columns)))
}

/// Whether the file belongs to a store that knows it by its hash, as Hugging Face's cache, Ollama and git-annex do.
/// `path` has no links in it.
pub(super) fn is_in_cache(path: &Path) -> bool {
    let names = Vec::from_iter(path.iter().map(|name| name.to_string_lossy()));
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let hash = stem.rsplit('-').next().unwrap_or_default();
    let is_named_by_hash = hash.len() >= 40 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_blob = is_named_by_hash && names.iter().any(|name| name == "blobs" || name == "objects");
    // Where there are no symbolic links, as on most Windows machines, a snapshot holds the files themselves.
    let is_in_snapshot =
        names.array_windows().any(|[repository, folder]| repository.starts_with("models--") && folder == "snapshots");
    is_blob || is_in_snapshot && cfg!(windows)
}
