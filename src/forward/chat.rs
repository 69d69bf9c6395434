//! Conversations as text, by a model's own chat template.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, context};
use serde_json::Value as Json;

use crate::error::{Error, Result, ensure, error};
use crate::model::{Metadata, Value};
use crate::text::{printable, size};

/// Instructions for one conversation. It stops a template that never ends.
const FUEL: u64 = 10_000_000;
const MOST_BYTES: usize = 256_000;
/// The compiler recurses once for each term of `a+a+a`, with no limit of its own.
const STACK_PER_BYTE: usize = 2048;
/// Some templates state the date. A fixed one keeps a run repeatable.
const TODAY: &str = "26 July 2024";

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
        environment.add_function("strftime_now", |_: &str| TODAY);
        environment.add_function("raise_exception", |message: String| {
            Err::<String, _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.set_fuel(Some(FUEL));
        for name in ["bos_token", "eos_token"] {
            let id = metadata.get(&format!("tokenizer.ggml.{name}_id")).and_then(Value::as_u64);
            let text = id.and_then(|id| metadata.array("tokenizer.ggml.tokens")?.texts().nth(id as usize));
            environment.add_global(name, text.unwrap_or_default());
        }
        // transformers has a tag of its own, which marks the assistant's words and writes nothing.
        let generation = regex_lite::Regex::new(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})").expect("it is valid");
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
        let template = self.environment.get_template("chat").map_err(reword)?;
        template
            .render(context! { messages => Serde(messages), tools => Serde(tools), add_generation_prompt => false })
            .map_err(reword)
    }
}

fn reword(error: minijinja::Error) -> Error {
    error!(Invalid, "the model's chat template: {}", printable(error.to_string().as_bytes()))
}
