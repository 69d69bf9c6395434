//! What a model says after a prompt.

use std::cell::RefCell;
use std::path::PathBuf;

use serde_json::json;

use super::models;
use crate::base::monitor::{Monitor, Stage};
use crate::base::text::plural;
use crate::error::{Context, Result, ensure, error};
use crate::forward::{
    CacheTypes, ChatTemplate, Decoder, Device, DeviceChoice, Path, Session, TextStream, Tokenizer,
    check_predicts_tokens, network_to_run, tokenizer_to_run, with_decoder,
};
use crate::model::Model;
use crate::ops::InputPrecision;

pub struct PromptOptions {
    pub model: PathBuf,
    pub adapters: Vec<(PathBuf, f32)>,
    pub prompt: String,
    /// Whether it is a user's turn, for the model's chat template.
    pub is_chat: bool,
    pub most_tokens: usize,
    pub cache: CacheTypes,
    pub precision: InputPrecision,
    pub device: DeviceChoice,
}

pub struct Continuation {
    pub text: String,
    pub tokens: Vec<u32>,
    /// Where the model ran, and how.
    pub device: String,
    pub path: Path,
}

/// A continuation so far. It outlasts a decoder, so that the CPU can go on where a GPU failed.
#[derive(Default)]
struct Written {
    tokens: Vec<u32>,
    stream: TextStream,
    shown_bytes: usize,
}

/// The greedy continuation, which stops at the end of a turn. `show` is given its text piece by piece.
pub fn continue_prompt(
    options: &PromptOptions,
    show: &dyn Fn(&str) -> Result<()>,
    monitor: &dyn Monitor,
) -> Result<Continuation> {
    for format in [options.cache.keys, options.cache.values].into_iter().flatten() {
        ensure!(format.can_encode(), Unsupported, "qtool has no encoder for {format}");
    }
    let model = &models::adapted(&models::open(&options.model, &[], monitor)?[0], &options.adapters, monitor)?;
    let (network, tokenizer) = (&network_to_run(model)?, &tokenizer_to_run(model)?);
    check_predicts_tokens(network, "a prompt").context(model.path().display())?;
    let (text, closing) =
        if options.is_chat { as_turn(model, tokenizer, &options.prompt)? } else { (options.prompt.clone(), None) };
    let mut prompt = tokenizer.tokenize_with(&text, true)?;
    prompt.splice(..0, tokenizer.start.filter(|start| prompt.first() != Some(start)));
    ensure!(!prompt.is_empty(), Invalid, "the prompt makes no tokens");
    let (count, context) = (plural(prompt.len(), "token"), network.context);
    ensure!(prompt.len() < context, Invalid, "the prompt has {count}, which leaves no room in a context of {context}");

    let (end, written) = (context.min(prompt.len() + options.most_tokens), RefCell::<Written>::default());
    let take = |token: u32| {
        // An answer may have control tokens inside it, such as those around its reasoning.
        if closing.map_or(tokenizer.ends_turn(token), |closing| [Some(closing), tokenizer.end].contains(&Some(token))) {
            return Ok(false);
        }
        let written = &mut *written.borrow_mut();
        written.tokens.push(token);
        if let Some(text) = tokenizer.next_text(&mut written.stream, token)? {
            written.shown_bytes += text.len();
            show(&text)?;
        }
        monitor.advance(1);
        Ok(true)
    };
    let extend = |decoder: &mut dyn Decoder| {
        if let path @ Path::Stepwise(Some(_)) = decoder.path() {
            monitor.note(&format!("This model takes {path}."));
        }
        let so_far = [&prompt[..], &written.borrow().tokens].concat();
        let (next, mut take) = (decoder.read(&so_far)?, take);
        if take(next)? {
            decoder.write(next, end - so_far.len() - 1, &mut take)?;
        }
        Ok(decoder.path())
    };

    let session = Session {
        cache_types: options.cache,
        rounds: options.precision != InputPrecision::F32,
        ..Session::single(end, tokenizer.count.min(network.vocabulary))
    };
    let device = Device::open(&options.device, options.precision, monitor)?;
    monitor.start(Stage::Writing, (end - prompt.len()) as u64);
    let path = with_decoder(&device, (network, session), monitor, extend)?;
    model.check_unchanged()?;
    let Written { tokens, shown_bytes, .. } = written.into_inner();
    if prompt.len() + tokens.len() == context {
        monitor.warn(&format!("it stops at the end of the model's context, of {context} tokens"));
    }
    let text = tokenizer.text_of(&tokens)?;
    // It may end inside a character.
    show(text.get(shown_bytes..).unwrap_or_default())?;
    Ok(Continuation { text, tokens, device: device.name(), path })
}

/// The conversation up to the assistant's words, and the control token that the template puts after those.
fn as_turn(model: &Model, tokenizer: &Tokenizer, words: &str) -> Result<(String, Option<u32>)> {
    const MARK: &str = "QTOOLANSWER";
    let template = ChatTemplate::of(model.metadata())?;
    let template = template.ok_or_else(|| error!(Invalid, "{} has no chat template", model.path().display()))?;
    let turns = [json!({ "role": "user", "content": words }), json!({ "role": "assistant", "content": MARK })];
    let answered = template.render(&turns, None)?;
    let after = tokenizer.tokenize_with(answered.rsplit_once(MARK).map_or("", |(_, after)| after), true)?;
    Ok((template.render_prompt(&turns[..1])?, after.into_iter().find(|&token| tokenizer.ends_turn(token))))
}
