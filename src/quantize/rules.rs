//! `--tensor-type` rules, from the command line and from files.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, anyhow, ensure};
use regex_lite::{Regex, RegexBuilder};

use crate::format::Format;
use crate::text::printable;
use crate::user_file;

const MAX_RULES: usize = 100_000;

#[derive(Clone, Debug)]
pub struct TypeRule {
    pattern: Regex,
    pub format: &'static Format,
}

impl FromStr for TypeRule {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (pattern, format) = text.rsplit_once('=').context("write a rule as REGEX=TYPE")?;
        ensure!(!pattern.trim().is_empty(), "the pattern is empty; `.` matches every tensor");
        let pattern = RegexBuilder::new(pattern.trim()).case_insensitive(true).size_limit(1 << 20).build();
        Ok(Self { pattern: pattern.map_err(|error| anyhow!("{error}"))?, format: Format::by_name(format)? })
    }
}

impl std::fmt::Display for TypeRule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "--tensor-type {}={}", printable(self.pattern.as_str().as_bytes()), self.format)
    }
}

impl TypeRule {
    pub fn matches(&self, name: &str) -> bool {
        self.pattern.is_match(name)
    }
}

/// Rules are separated by any white space, though there may be some around `=`, and `#` starts a comment.
pub fn read(path: &Path) -> anyhow::Result<Vec<TypeRule>> {
    let around_equals = Regex::new(r"\s*=\s*")?;
    let mut rules = Vec::new();
    for (number, line) in (1..).zip(user_file::read_text(path)?.replace("\r\n", "\n").split(['\n', '\r'])) {
        let line = around_equals.replace_all(line.split('#').next().unwrap_or_default(), "=");
        for word in line.split_whitespace() {
            let place = || format!("{}, line {number}: {}", path.display(), printable(word.as_bytes()));
            rules.push(word.parse().with_context(place)?);
            ensure!(rules.len() <= MAX_RULES, "{} has over {MAX_RULES} rules", path.display());
        }
    }
    Ok(rules)
}
