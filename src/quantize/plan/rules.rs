//! Rules that give a type to the tensors whose names match a pattern, singly and in files.

use std::collections::HashMap;
use std::path::Path;
use std::str::FromStr;

use regex_automata::meta::{Config, Regex};
use regex_automata::util::syntax;

use crate::base::text::printable;
use crate::base::user_file;
use crate::error::{Context, Error, Result, ensure, error};
use crate::format::Format;

const MAX_RULES: usize = 100_000;
/// For compiled patterns: each, and a file's together. A short pattern with counted repeats can be large.
const MAX_PATTERN_BYTES: usize = 1 << 20;
const MAX_FILE_PATTERN_BYTES: usize = 1 << 30;
/// Longer words are indexed in pieces.
const LONGEST_WORD: usize = 12;

#[derive(Clone, Debug)]
pub struct TypeRule {
    pattern: String,
    regex: Regex,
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
        (&self.pattern, self.format) == (&other.pattern, other.format)
    }
}

/// Finds the rules that match a name without trying them all, since a generated file has one for each tensor. A
/// `RegexSet` would not serve: for each name it does work for every pattern.
pub struct RuleIndex<'a> {
    rules: &'a [TypeRule],
    /// For each rule, the words that its pattern needs.
    needed: Vec<Vec<Vec<u8>>>,
    /// Each rule that needs some, under the one that fewest others need.
    by_word: HashMap<Vec<u8>, Vec<usize>>,
    others: Vec<usize>,
}

impl<'a> RuleIndex<'a> {
    pub fn new(rules: &'a [TypeRule]) -> Self {
        let (needed, mut counts) =
            (Vec::from_iter(rules.iter().map(TypeRule::needed_words)), HashMap::<_, usize>::new());
        needed.iter().flatten().for_each(|word| *counts.entry(word).or_default() += 1);
        let (mut by_word, mut others) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (rule, words) in needed.iter().enumerate() {
            match words.iter().min_by_key(|word| counts[word]) {
                Some(word) => by_word.entry(word.clone()).or_default().push(rule),
                None => others.push(rule),
            }
        }
        Self { rules, needed, by_word, others }
    }

    /// In their order, each with its place.
    pub fn matching(&self, name: &str) -> impl Iterator<Item = (usize, &'a TypeRule)> {
        let (lower, mut candidates) = (name.to_ascii_lowercase().into_bytes(), self.others.clone());
        let has = |word: &Vec<u8>| lower.windows(word.len()).any(|part| part == word);
        let words = if self.by_word.is_empty() { &[] } else { &lower[..] };
        for word in words.split(|byte| !is_word(*byte)) {
            let parts = (1..=LONGEST_WORD).flat_map(|length| word.windows(length));
            let indexed = parts.filter_map(|part| self.by_word.get(part)).flatten();
            candidates.extend(indexed.filter(|&&rule| self.needed[rule].iter().all(has)));
        }
        candidates.sort_unstable();
        candidates.dedup();
        candidates
            .into_iter()
            .map(|rule| (rule, &self.rules[rule]))
            .filter(move |(_, rule)| rule.regex.is_match(name.as_bytes()))
    }
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

impl std::fmt::Display for TypeRule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}", printable(self.pattern.as_bytes()), self.format)
    }
}

impl TypeRule {
    fn parse(text: &str, size_limit: usize) -> Result<Self> {
        let (pattern, format) = text.rsplit_once('=').ok_or_else(|| error!(Invalid, "write a rule as REGEX=TYPE"))?;
        ensure!(!pattern.trim().is_empty(), Invalid, "the pattern is empty; `.` matches every tensor");
        // A file may have a rule for each tensor, and each meets few names. So Unicode's classes and the faster engines, which
        // take many times as long to set up, are left out.
        let (pattern, syntax) =
            (pattern.trim(), syntax::Config::new().case_insensitive(true).unicode(false).utf8(false));
        let engines = Config::new().auto_prefilter(false).onepass(false).hybrid(false).dfa(false).backtrack(false);
        let regex = Regex::builder().syntax(syntax).configure(engines.nfa_size_limit(Some(size_limit))).build(pattern);
        let regex = regex.map_err(|error| match error.syntax_error() {
            Some(mistake) => error!(Invalid, "{mistake}"),
            None => error!(Invalid, "the pattern exceeds the size limit of {size_limit} bytes"),
        })?;
        Ok(Self { pattern: pattern.into(), regex, format: Format::by_name(format)? })
    }

    /// Pieces of text that every name that it matches must have. Only a pattern of words, dots and anchors is looked into.
    fn needed_words(&self) -> Vec<Vec<u8>> {
        let plain = self.pattern.to_ascii_lowercase().replace(r"\.", ".").replace(".*", ".").into_bytes();
        let is_plain = plain.iter().all(|&byte| is_word(byte) || b".^$".contains(&byte));
        if !is_plain {
            return Vec::new();
        }
        let words = plain.split(|byte| !is_word(*byte));
        words.flat_map(|word| word.chunks(LONGEST_WORD)).map(Vec::from).collect()
    }
}

/// Rules are separated by any white space, though there may be some around `=`, and `#` starts a comment.
pub fn read_rules(path: &Path) -> Result<Vec<TypeRule>> {
    let around_equals = regex::Regex::new(r"\s*=\s*")?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_finds_what_trying_every_rule_does() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut join =
            |parts: &[&str]| String::from_iter((0..rng.usize(1..5)).map(|_| parts[rng.usize(..parts.len())]));
        let words = ["blk", "1", "2", "Attn_q", "a_word_of_many_letters", "."];
        let syntax = [&words[..], &words, &[r"\.", ".*", "^", "$", "?", "*", "|", r"\d", r"\\", "[12]", "+"]].concat();
        let rules = Vec::from_iter((0..400).filter_map(|_| format!("{}=q4_0", join(&syntax)).parse::<TypeRule>().ok()));
        let (index, mut found) = (RuleIndex::new(&rules), 0);
        for name in (0..100).map(|_| join(&words)) {
            let want = Vec::from_iter((0..rules.len()).filter(|&rule| rules[rule].regex.is_match(name.as_bytes())));
            assert_eq!(Vec::from_iter(index.matching(&name).map(|(place, _)| place)), want, "{name}");
            found += want.iter().filter(|rule| !index.others.contains(rule)).count();
        }
        assert!(found > 100);
    }
}
