//! From a place in the text that naga parsed to the file and line that someone wrote.

use std::path::{Path, PathBuf};

use naga::Span;

#[derive(Clone, Default)]
pub struct Lines {
    /// The byte at which each line starts. SPIR-V has none.
    starts: Vec<usize>,
    pub files: Vec<PathBuf>,
    /// For each line, its file and its line there, unless the text is just the first file's.
    pub origins: Vec<(usize, usize)>,
}

impl Lines {
    pub fn new(text: &str, path: &Path) -> Self {
        let later = text.match_indices('\n').map(|(end, _)| end + 1);
        let starts = if text.is_empty() { Vec::new() } else { [0].into_iter().chain(later).collect() };
        Self { starts, files: vec![path.into()], origins: Vec::new() }
    }

    pub fn describe(&self, span: Span) -> String {
        let byte = span.to_range().map_or(0, |range| range.start);
        if self.starts.is_empty() {
            return format!("about byte {byte} of {}", self.files[0].display());
        }
        let line = self.starts.partition_point(|&start| start <= byte);
        let (file, line) = self.origins.get(line - 1).copied().unwrap_or((0, line));
        format!("{}:{line}", self.files[file].display())
    }
}
