//! Conversations as text, by a model's own chat template.

use std::fmt::Write;

use chrono::NaiveDate;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, context};
use serde_json::Value as Json;

use super::tojson;
use crate::base::text::{printable, size};
use crate::error::{Error, Result, ensure, error};
use crate::model::{Metadata, Value};

/// Instructions for one conversation. It stops a template that never ends.
const FUEL: u64 = 10_000_000;
const MOST_BYTES: usize = 256_000;
/// The compiler recurses once for each term of `a+a+a`, with no limit of its own.
const STACK_PER_BYTE: usize = 2048;
/// Some templates state the date. A fixed one keeps a run repeatable.
const TODAY: NaiveDate = NaiveDate::from_ymd_opt(2024, 7, 26).unwrap();

pub struct ChatTemplate {
    environment: Environment<'static>,
}

impl ChatTemplate {
    /// None if the model has none.
    pub fn of(metadata: &Metadata) -> Result<Option<Self>> {
        let Some(source) = metadata.text("tokenizer.chat_template") else { return Ok(None) };
        let mut environment = Environment::new();
        // These are as transformers sets them.
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(reword)?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", tojson::tojson);
        environment.add_test("iterable", |value: &minijinja::Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_function("strftime_now", |format: &str| {
            let (mut text, now) = (String::new(), TODAY.and_time(chrono::NaiveTime::MIN).and_utc());
            write!(text, "{}", now.format(format))
                .map(|()| text)
                .map_err(|_| minijinja::Error::new(ErrorKind::InvalidOperation, "no such format of a date"))
        });
        environment.add_function("raise_exception", |message: String| {
            Err::<String, _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.set_fuel(Some(FUEL));
        for (name, key) in
            [("bos_token", "bos"), ("eos_token", "eos"), ("unk_token", "unknown"), ("pad_token", "padding")]
        {
            let id = metadata.get(&format!("tokenizer.ggml.{key}_token_id")).and_then(Value::as_u64);
            let text = id.and_then(|id| metadata.array("tokenizer.ggml.tokens")?.texts().nth(id as usize));
            environment.add_global(name, text.unwrap_or_default());
        }
        // transformers has a tag of its own, which marks the assistant's words and writes nothing.
        let generation = regex::Regex::new(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})").expect("it is valid");
        let source = generation.replace_all(source, "${1}with${2}").into_owned();
        ensure!(source.len() <= MOST_BYTES, Invalid, "the model's chat template is over {}", size(MOST_BYTES as u64));
        let compiler = std::thread::Builder::new().stack_size((1 << 20) + STACK_PER_BYTE * source.len());
        let compile = move || environment.add_template_owned("chat", source).map(|()| environment).map_err(reword);
        let environment =
            compiler.spawn(compile).map_err(Error::no_threads)?.join().expect("compiling does not panic")?;
        Ok(Some(Self { environment }))
    }

    /// Each message has a `role` and a `content`.
    pub fn render(&self, messages: &[Json], tools: Option<&Json>) -> Result<String> {
        self.try_render(messages, tools, false).map_err(reword)
    }

    /// The same, followed by the opening of the assistant's turn.
    pub fn render_prompt(&self, messages: &[Json]) -> Result<String> {
        self.try_render(messages, None, true).map_err(reword)
    }

    /// Three empty turns, as a runtime that lacks some filters would render them. It fails on a name that does not exist, and
    /// gives none if the template wants other messages.
    pub fn empty_turns(mut self, lacking_filters: &[&str]) -> Result<Option<String>> {
        lacking_filters.iter().for_each(|name| self.environment.remove_filter(name));
        let is_fault = |kind| {
            use ErrorKind::*;
            matches!(kind, UnknownFilter | UnknownTest | UnknownFunction | UnknownMethod | TemplateNotFound | OutOfFuel)
        };
        let turns = ["user", "assistant", "user"].map(|role| serde_json::json!({ "role": role, "content": "" }));
        match self.try_render(&turns, None, true) {
            Ok(text) => Ok(Some(text)),
            Err(error) if is_fault(error.kind()) => Err(reword(error)),
            Err(_) => Ok(None),
        }
    }

    fn try_render(&self, messages: &[Json], tools: Option<&Json>, prompts: bool) -> Result<String, minijinja::Error> {
        let (messages, tools, documents) = (Serde(messages), Serde(tools), ());
        self.environment
            .get_template("chat")?
            .render(context! { messages, tools, documents, add_generation_prompt => prompts })
    }
}

fn reword(error: minijinja::Error) -> Error {
    error!(Invalid, "the model's chat template: {}", printable(error.to_string().as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The right sides are what transformers 5.27 renders.
    #[test]
    fn templates_render_as_in_transformers() {
        let tools = serde_json::json!([{ "name": "café", "about": "a <b> & 'c'", "n": [1, 0.5] }]);
        for (source, tools, text) in [
            ("{{ tools | tojson }}", Some(&tools), r#"[{"name": "café", "about": "a <b> & 'c'", "n": [1, 0.5]}]"#),
            ("{{ tools[0].name | tojson(ensure_ascii=True) }}", Some(&tools), r#""caf\u00e9""#),
            ("{{ tools[0].n | tojson(indent=1) }}", Some(&tools), "[\n 1,\n 0.5\n]"),
            ("{{ tools[0].n | tojson(separators=(',', ':')) }}", Some(&tools), "[1,0.5]"),
            ("{% if tools is iterable and tools | length > 0 %}some{% else %}none{% endif %}", None, "none"),
        ] {
            let mut metadata = Metadata::default();
            metadata.set("tokenizer.chat_template", source.into());
            assert_eq!(ChatTemplate::of(&metadata).unwrap().unwrap().render(&[], tools).unwrap(), text);
        }
    }
}
