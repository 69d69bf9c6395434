//! A `.jsonl` file of conversations, as the text that the model would see.

use std::collections::BTreeSet;
use std::ops::Bound;

use crate::error::Result;
use crate::forward::{ChatTemplate, Conversation, Text};

/// A system prompt that comes again with every conversation would crowd the conversations out. So of a start that has come
/// before, only so many bytes at each end are kept, which hold the markers of the turns.
const KEPT_FIRST: usize = 96;
const KEPT_LAST: usize = 128;
const LONGEST_PROMPT: usize = 1 << 16;

pub fn render(file: Text, template: Option<&ChatTemplate>) -> Result<Text> {
    let (mut text, mut seen) = (String::new(), BTreeSet::new());
    for conversation in Conversation::all(&file, template) {
        let whole = conversation?.text;
        let repeated = repeated_start(&whole, &seen);
        if repeated > KEPT_FIRST + KEPT_LAST {
            text += &whole[..whole.floor_char_boundary(KEPT_FIRST)];
            text += &whole[whole.floor_char_boundary(repeated - KEPT_LAST)..];
        } else {
            text += &whole;
        }
        seen.insert(whole[..whole.floor_char_boundary(LONGEST_PROMPT)].to_owned());
    }
    Ok(Text { text, ..file })
}

/// The most bytes that it starts with in common with an earlier conversation.
fn repeated_start(text: &str, seen: &BTreeSet<String>) -> usize {
    let before = seen.range::<str, _>((Bound::Unbounded, Bound::Included(text))).next_back();
    let after = seen.range::<str, _>((Bound::Excluded(text), Bound::Unbounded)).next();
    let in_common = |other: &String| text.bytes().zip(other.bytes()).take_while(|(own, other)| own == other).count();
    before.into_iter().chain(after).map(in_common).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_start_that_every_line_has_comes_whole_only_once() {
        let line = |own| json!({ "text": format!("<s>{}</s>{own}", "Be kind. ".repeat(100)) }).to_string();
        let file = Text {
            name: "a".into(),
            text: ["one", "two"].map(line).join("\n"),
            file_bytes: 0,
            is_jsonl: true,
            parses_special: true,
        };
        let text = render(file, None).unwrap().text;
        assert!((100..130).contains(&text.matches("Be kind.").count()));
        assert!(text.contains("</s>one\n\n<s>Be") && text.ends_with("</s>two\n\n"));
    }
}
