//! A `.jsonl` file of conversations, as the text that the model would see.

use serde_json::{Value as Json, json};

use crate::error::{Context, Result, bail, error};
use crate::forward::{ChatTemplate, Text};

/// A line is a list of messages, or an object with one under `messages` or, as in ShareGPT, `conversations`; or it has
/// plain `text`.
pub fn render(file: Text, template: Option<&ChatTemplate>) -> Result<Text> {
    let mut text = String::new();
    for (number, line) in (1..).zip(file.text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        text += &render_line(line, template).with_context(|| format!("{}, line {number}", file.name))?;
    }
    Ok(Text { text, ..file })
}

fn render_line(line: &str, template: Option<&ChatTemplate>) -> Result<String> {
    let line: Json = serde_json::from_str(line)?;
    let Some(messages) = [&line, &line["messages"], &line["conversations"]].into_iter().find_map(Json::as_array) else {
        let text = line["text"].as_str().ok_or_else(|| error!(Invalid, r#"it has no "messages" and no "text""#))?;
        return Ok(format!("{text}\n\n"));
    };
    let template =
        template.ok_or_else(|| error!(Invalid, "it is a conversation, and the model has no chat template"))?;
    template.render(&messages.iter().map(with_role).collect::<Result<Vec<_>>>()?, line.get("tools"))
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
