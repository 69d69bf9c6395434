//! One line of a `.jsonl` file.

use std::ops::Range;

use serde_json::{Value as Json, json};

use super::template::ChatTemplate;
use crate::error::{Context, Result, bail, error};
use crate::forward::chunks::Text;

/// Stands in for an answer. It is for private use, so no real answer starts or ends with it.
const MARK: &str = "\u{e000}";

pub struct Conversation<'a> {
    pub text: String,
    /// None for a line of plain text.
    turns: Option<Turns<'a>>,
}

struct Turns<'a> {
    template: &'a ChatTemplate,
    messages: Vec<Json>,
    tools: Option<Json>,
}

impl<'a> Conversation<'a> {
    /// Each is read when it is asked for. An error says which line it is about.
    pub fn all(file: &'a Text, template: Option<&'a ChatTemplate>) -> impl Iterator<Item = Result<Self>> {
        let lines = (1..).zip(file.text.lines()).filter(|(_, line)| !line.trim().is_empty());
        lines.map(move |(number, line)| {
            Self::parse(line, template).with_context(|| format!("{}, line {number}", file.name))
        })
    }

    /// A line is a list of messages, or an object with one under `messages` or, as in ShareGPT, `conversations`; or it has
    /// plain `text`.
    fn parse(line: &str, template: Option<&'a ChatTemplate>) -> Result<Self> {
        let line: Json = serde_json::from_str(line)?;
        let Some(messages) = [&line, &line["messages"], &line["conversations"]].into_iter().find_map(Json::as_array)
        else {
            let text = line["text"].as_str().ok_or_else(|| error!(Invalid, r#"it has no "messages" and no "text""#))?;
            return Ok(Self { text: format!("{text}\n\n"), turns: None });
        };
        let template =
            template.ok_or_else(|| error!(Invalid, "it is a conversation, and the model has no chat template"))?;
        let (messages, tools) =
            (messages.iter().map(with_role).collect::<Result<Vec<_>>>()?, line.get("tools").cloned());
        Ok(Self { text: template.render(&messages, tools.as_ref())?, turns: Some(Turns { template, messages, tools }) })
    }

    /// The bytes of the text that are the assistant's, turn by turn; of plain text, all of them.
    ///
    /// A template may trim an answer, or drop its reasoning. So an answer is found as what changes when
    /// a mark takes its place.
    pub fn answers(&self) -> impl Iterator<Item = Result<Range<usize>>> {
        let of_turns = self.turns.iter().flat_map(|turns| {
            let places = (0..turns.messages.len()).filter(|&place| turns.messages[place]["role"] == "assistant");
            places.map(|place| {
                let mut marked = turns.messages.clone();
                marked[place]["content"] = if marked[place]["content"].is_array() {
                    json!([{ "type": "text", "text": MARK }])
                } else {
                    MARK.into()
                };
                Ok(differing_part(&self.text, &turns.template.render(&marked, turns.tools.as_ref())?))
            })
        });
        of_turns.chain(self.turns.is_none().then(|| Ok(0..self.text.trim_end().len())))
    }
}

/// What is left of `text` without the start and the end that `other` has too.
fn differing_part(text: &str, other: &str) -> Range<usize> {
    fn common_bytes(one: impl Iterator<Item = char>, other: impl Iterator<Item = char>) -> usize {
        one.zip(other).take_while(|(one, other)| one == other).map(|(one, _)| one.len_utf8()).sum()
    }
    let start = common_bytes(text.chars(), other.chars());
    start..text.len() - common_bytes(text[start..].chars().rev(), other[start..].chars().rev())
}

fn with_role(message: &Json) -> Result<Json> {
    let role = match message["from"].as_str() {
        _ if message["role"].is_string() => return Ok(message.clone()),
        Some("human") => "user",
        Some("gpt") => "assistant",
        Some(role) => role,
        None => bail!(Invalid, r#"a message has no "role""#),
    };
    Ok(json!({ "role": role, "content": message["value"] }))
}
