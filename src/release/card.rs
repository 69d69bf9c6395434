//! Bringing a model card up to date without losing what its owner wrote.
//!
//! Each section that qtool writes lies between two comments. A last comment records a hash of each line that qtool wrote, so
//! any other line is known to be the owner's.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::base::monitor::Monitor;
use crate::forward::divergence::Divergence;

const RULE: &str = "---";
const FRONT_MATTER: &str = "front matter";
const RECORD_START: &str = "<!-- qtool release reads this: ";
const COMMENT_END: &str = " -->";

/// What qtool has to say.
pub struct Card {
    pub front_matter: Vec<(&'static str, Json)>,
    /// Each has a name, and Markdown.
    pub sections: Vec<(&'static str, String)>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Score {
    /// The mean KL divergence, and its standard error.
    pub kld: f32,
    pub error: f32,
    pub same_top_token: f32,
}

/// By the start of a file's SHA-256, its score on each text.
pub type Scores = BTreeMap<String, Vec<Score>>;

/// It has no text of a user's, which could end its comment.
#[derive(Default, Deserialize, Serialize)]
pub struct Record {
    /// Of the original and the texts.
    pub judged: String,
    pub scores: Scores,
    /// By section, the hashes of its lines.
    pub lines: BTreeMap<String, String>,
}

impl Score {
    pub(super) fn of(divergence: &Divergence) -> Self {
        let (kld, error) = (divergence.kld.mean as f32, divergence.kld.standard_error as f32);
        Self { kld, error, same_top_token: divergence.top_token_agreement.mean as f32 }
    }
}

impl Record {
    /// Empty if the card has none that can be read. Then all is judged again, and every line is taken for the owner's.
    pub fn of(card: &str) -> Self {
        let json =
            card.lines().rev().find_map(|line| line.trim().strip_prefix(RECORD_START)?.strip_suffix(COMMENT_END));
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    fn wrote(&self, section: &str, line: &str) -> bool {
        self.lines.get(section).is_some_and(|hashes| hashes.split(' ').any(|hash| hash == hash_of(line)))
    }
}

impl Card {
    /// `old` is empty if there is no card yet. The hashes of the lines are added to `record`.
    pub(super) fn merged_into(&self, old: &str, mut record: Record, monitor: &dyn Monitor) -> String {
        let earlier = Record::of(old);
        let mut lines = Vec::from_iter(old.lines().map(str::to_owned));
        lines.retain(|line| !line.trim().starts_with(RECORD_START));

        let (front_matter, ours) = self.front_matter_over(take_front_matter(&mut lines), &earlier);
        record.lines.insert(FRONT_MATTER.into(), hashes_of(ours.iter().map(String::as_str)));
        for (name, text) in &self.sections {
            let hashes = hashes_of(text.lines());
            if earlier.lines.get(*name) != Some(&hashes) {
                replace_section(&mut lines, (name, text), &earlier, monitor);
            }
            record.lines.insert((*name).into(), hashes);
        }
        let (body, record) = (lines.join("\n"), serde_json::to_string(&record).expect("its keys are strings"));
        format!(
            "{RULE}\n{}\n{RULE}\n\n{}\n\n{RECORD_START}{record}{COMMENT_END}\n",
            front_matter.join("\n"),
            body.trim_matches('\n')
        )
    }

    /// A key that the owner has set stays theirs. Also returns the lines that are qtool's.
    fn front_matter_over(&self, mut theirs: Vec<String>, earlier: &Record) -> (Vec<String>, Vec<String>) {
        let ours = |(key, value): &(&str, Json)| (format!("{key}:"), format!("{key}: {value}"));
        let mut ours = Vec::from_iter(self.front_matter.iter().map(ours));
        theirs.retain(|line| !earlier.wrote(FRONT_MATTER, line) && ours.iter().all(|(_, own)| own != line));
        ours.retain(|(key, _)| theirs.iter().all(|line| !line.starts_with(key)));
        let ours = Vec::from_iter(ours.into_iter().map(|(_, line)| line));
        ([ours.clone(), theirs].concat(), ours)
    }
}

/// Without the rules around it.
fn take_front_matter(lines: &mut Vec<String>) -> Vec<String> {
    let is_rule = |line: &String| line.trim_end() == RULE;
    let start = lines.iter().position(|line| !line.trim().is_empty()).filter(|&first| is_rule(&lines[first]));
    let Some(start) = start.map(|rule| rule + 1) else { return Vec::new() };
    let Some(length) = lines[start..].iter().position(is_rule) else { return Vec::new() };
    lines.drain(..=start + length).skip(start).take(length).collect()
}

/// The owner's lines in it go after it. A section that the owner has taken out stays out.
fn replace_section(lines: &mut Vec<String>, (name, text): (&str, &str), earlier: &Record, monitor: &dyn Monitor) {
    let marks = [format!("<!-- qtool: {name}{COMMENT_END}"), format!("<!-- qtool: end of {name}{COMMENT_END}")];
    let mut new = vec![format!("{}\n\n{}\n\n{}", marks[0], text.trim_end(), marks[1])];
    let place = |mark: &String| lines.iter().position(|line| line.trim() == mark);
    match (place(&marks[0]), place(&marks[1])) {
        (Some(start), Some(end)) if start < end => {
            let is_ours =
                |line: &str| earlier.wrote(name, line) || text.lines().any(|own| own == line && !own.is_empty());
            let mut theirs =
                Vec::from_iter(lines[start + 1..end].iter().map(String::as_str).filter(|line| !is_ours(line)));
            theirs.dedup_by(|line, before| line.is_empty() && before.is_empty());
            let theirs = theirs.join("\n");
            if !theirs.trim().is_empty() {
                monitor.warn(&format!(
                    "the card's section \"{name}\" is written anew, and your lines in it now follow it"
                ));
                new.extend([String::new(), theirs.trim_matches('\n').into()]);
            }
            lines.splice(start..=end, new);
        }
        _ if earlier.lines.contains_key(name) => {
            monitor.warn(&format!(
                "the card has lost the marks around its section \"{name}\", so that is not brought up to date"
            ));
        }
        _ => lines.extend([String::new()].into_iter().chain(new)),
    }
}

fn hashes_of<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(lines.filter(|line| !line.is_empty()).map(hash_of)).join(" ")
}

/// Editors pad the cells of tables, so spaces do not count.
fn hash_of(line: &str) -> String {
    format!("{:08x}", xxhash_rust::xxh3::xxh3_64(String::from_iter(line.split_whitespace()).as_bytes()) as u32)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn card(version: u32) -> Card {
        Card {
            front_matter: vec![("license", format!("licence {version}").into()), ("tags", ["gguf"].into())],
            sections: vec![
                ("title", "# Title\n".into()),
                ("files", format!("## Files\n\n| a |\n| --- |\n| size {version} |\n")),
            ],
        }
    }

    fn merged(version: u32, old: &str) -> String {
        card(version).merged_into(old, Record::default(), &())
    }

    #[test]
    fn an_untouched_card_becomes_what_a_new_one_would_be_however_it_was_saved() {
        assert_eq!(merged(2, &merged(1, "")), merged(2, ""));
        assert_eq!(merged(2, &merged(1, "").replace('\n', "\r\n").replace("| a |", "| a      |")), merged(2, ""));
    }

    #[test]
    fn a_card_of_the_owners_keeps_its_keys_and_its_text() {
        let text = merged(2, &merged(1, "---\nlicense: mit\ntags:\n- mine\n---\n# Mine\n"));
        assert!(text.starts_with("---\nlicense: mit\ntags:\n- mine\n---\n\n# Mine\n\n<!-- qtool: title -->"), "{text}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn lines_written_anywhere_are_kept_once_and_old_figures_are_not(places in prop::collection::vec(1..30usize, 1..5)) {
            let first = merged(1, "");
            let mut lines = Vec::from_iter(first.lines().map(str::to_owned));
            for (number, place) in places.iter().enumerate() {
                lines.insert((*place).min(lines.len()), format!("note{number}: mine"));
            }
            let text = merged(2, &lines.join("\n"));
            for number in 0..places.len() {
                prop_assert_eq!(text.matches(&format!("note{number}: mine")).count(), 1);
            }
            prop_assert!(text.contains("size 2") && !text.contains("size 1") && !text.contains("licence 1"));
            prop_assert_eq!(merged(2, &text), text);
        }
    }
}
