//! What a model says after a prompt, to see that a file is sane.

use std::path::PathBuf;

use rayon::prelude::*;

use super::models;
use crate::arch::Network;
use crate::base::monitor::{Monitor, Stage};
use crate::base::text::plural;
use crate::error::{Result, ensure};
use crate::forward::generate::{Generator, likeliest};
use crate::forward::{Backend, Device, DeviceChoice, Tokenizer, network_to_run, on_device, tokenizer_to_run};
use crate::ops::InputPrecision;

pub struct PromptOptions {
    pub model: PathBuf,
    pub prompt: String,
    pub most_tokens: usize,
    pub precision: InputPrecision,
    pub device: DeviceChoice,
}

pub struct Continuation {
    pub text: String,
    pub tokens: Vec<u32>,
    /// Where the model ran.
    pub device: String,
}

/// The greedy continuation. It stops early at the end of a turn.
pub fn continue_prompt(options: &PromptOptions, monitor: &dyn Monitor) -> Result<Continuation> {
    let model = &models::open(&options.model, &[], monitor)?[0];
    let (network, tokenizer) = (network_to_run(model)?, tokenizer_to_run(model)?);
    let mut tokens = tokenizer.tokenize_with(&options.prompt, true)?;
    tokens.splice(..0, tokenizer.start.filter(|start| tokens.first() != Some(start)));
    ensure!(!tokens.is_empty(), Invalid, "the prompt makes no tokens");
    let (count, context) = (plural(tokens.len(), "token"), network.context);
    ensure!(tokens.len() < context, Invalid, "the prompt has {count}, which leaves no room in a context of {context}");

    let (device, end) =
        (Device::open(&options.device, options.precision, monitor)?, context.min(tokens.len() + options.most_tokens));
    let all =
        on_device!(device, monitor, |backend| extend(backend, (&network, &tokenizer), tokens.clone(), end, monitor))?;
    model.check_unchanged()?;
    let continuation = all[tokens.len()..].to_vec();
    Ok(Continuation { text: tokenizer.text_of(&continuation)?, tokens: continuation, device: device.name() })
}

fn extend(
    backend: &impl Backend,
    (network, tokenizer): (&Network, &Tokenizer),
    mut tokens: Vec<u32>,
    end: usize,
    monitor: &dyn Monitor,
) -> Result<Vec<u32>> {
    monitor.start(Stage::Writing, end as u64);
    let mut generator = Generator::new(backend, network, end);
    for position in 0..end - 1 {
        let next: Vec<_> = generator.decode(vec![tokens[position]])?.map(|logits| likeliest(logits) as u32).collect();
        if position + 1 == tokens.len() {
            if tokenizer.ends_turn(next[0]) {
                break;
            }
            tokens.extend(next);
        }
        monitor.advance(1);
    }
    Ok(tokens)
}
