//! What a model says after a prompt, to see that a file is sane.

use rayon::prelude::*;

use super::Job;
use crate::arch::Network;
use crate::error::{Result, ensure};
use crate::forward::generate::{Sequences, likeliest};
use crate::forward::{Backend, Tokenizer, network_to_run, on_device, tokenizer_to_run};
use crate::monitor::{Monitor, Stage};
use crate::text::plural;

/// The original's greedy continuation, as text and as tokens. It stops after `most` tokens, or at the end of a turn.
pub fn continue_prompt(job: &Job, prompt: &str, most: usize, monitor: &dyn Monitor) -> Result<(String, Vec<u32>)> {
    let model = &job.models[0];
    let (network, tokenizer) = (network_to_run(model)?, tokenizer_to_run(model)?);
    let mut tokens = tokenizer.tokenize_with(prompt, true)?;
    tokens.splice(..0, tokenizer.start.filter(|start| tokens.first() != Some(start)));
    ensure!(!tokens.is_empty(), Invalid, "the prompt makes no tokens");
    let (count, context) = (plural(tokens.len(), "token"), network.context);
    ensure!(tokens.len() < context, Invalid, "the prompt has {count}, which leaves no room in a context of {context}");

    let (device, end) = (job.request.open_device(monitor)?, context.min(tokens.len() + most));
    let all =
        on_device!(device, monitor, |backend| extend(backend, (&network, &tokenizer), tokens.clone(), end, monitor))?;
    model.check_unchanged()?;
    let continuation = all[tokens.len()..].to_vec();
    Ok((tokenizer.text_of(&continuation)?, continuation))
}

fn extend(
    backend: &impl Backend,
    (network, tokenizer): (&Network, &Tokenizer),
    mut tokens: Vec<u32>,
    end: usize,
    monitor: &dyn Monitor,
) -> Result<Vec<u32>> {
    monitor.start(Stage::Writing, end as u64);
    let mut sequences = Sequences::new(backend, network, end);
    for position in 0..end - 1 {
        let next: Vec<_> = sequences.append(vec![tokens[position]])?.map(|logits| likeliest(logits) as u32).collect();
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
