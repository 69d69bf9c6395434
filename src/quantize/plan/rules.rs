//! Rules that give a type to the tensors whose names match a pattern, singly and in files.

use std::path::Path;
use std::str::FromStr;

use regex_lite::{Regex, RegexBuilder};

use crate::error::{Context, Error, Result, ensure, error};
use crate::format::Format;
use crate::text::printable;
use crate::user_file;

const MAX_RULES: usize = 100_000;
/// For compiled patterns: each, and a file's together. A short pattern with counted repeats can be large.
const MAX_PATTERN_BYTES: usize = 1 << 20;
const MAX_FILE_PATTERN_BYTES: usize = 1 << 30;

#[derive(Clone, Debug)]
pub struct TypeRule {
    pattern: Regex,
    pub format: &'static Format,
}

impl FromStr for TypeRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, MAX_PATTERN_BYTES)
    }
}

impl PartialEq for TypeRule {
    fn eq(&self, other: &Self) -> bool {
        (self.pattern.as_str(), self.format) == (other.pattern.as_str(), other.format)
    }
}

impl std::fmt::Display for TypeRule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}", printable(self.pattern.as_str().as_bytes()), self.format)
    }
}

impl TypeRule {
    fn parse(text: &str, size_limit: usize) -> Result<Self> {
        let (pattern, format) = text.rsplit_once('=').ok_or_else(|| error!(Invalid, "write a rule as REGEX=TYPE"))?;
        ensure!(!pattern.trim().is_empty(), Invalid, "the pattern is empty; `.` matches every tensor");
        let pattern = RegexBuilder::new(pattern.trim()).case_insensitive(true).size_limit(size_limit).build();
        Ok(Self { pattern: pattern?, format: Format::by_name(format)? })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.pattern.is_match(name)
    }
}

/// Rules are separated by any white space, though there may be some around `=`, and `#` starts a comment.
pub fn read_rules(path: &Path) -> Result<Vec<TypeRule>> {
    let around_equals = Regex::new(r"\s*=\s*")?;
    let mut words = Vec::new();
    for (number, line) in (1..).zip(user_file::read_text(path)?.replace("\r\n", "\n").split(['\n', '\r'])) {
        let line = around_equals.replace_all(line.split('#').next().unwrap_or_default(), "=");
        words.extend(line.split_whitespace().take(MAX_RULES + 1).map(|word| (number, word.to_owned())));
        ensure!(words.len() <= MAX_RULES, Invalid, "{} has over {MAX_RULES} rules", path.display());
    }
    let size_limit = MAX_PATTERN_BYTES.min(MAX_FILE_PATTERN_BYTES / words.len().max(1));
    let rule = |(number, word): &(u64, String)| {
        let place = || format!("{}, line {number}: {}", path.display(), printable(word.as_bytes()));
        TypeRule::parse(word, size_limit).with_context(place)
    };
    words.iter().map(rule).collect()
}
