//! The tokens of a text that models are judged on.

use std::ops::Range;

use super::chat::{ChatTemplate, Conversation};
use super::chunks::{CHUNK_TOKENS, Chunks, MOST_BYTES_PER_TOKEN, Text, TooShort};
use super::ready::check_predicts_tokens;
use super::tokenizer::Tokenizer;
use crate::arch::Network;
use crate::base::text::plural;
use crate::error::{Context, Remedy, Result, ensure, error};
use crate::model::Metadata;

/// Unless a number is asked for. Longer chunks are fewer, so as to take about as long.
const MOST_CHUNKS: usize = 32;
const CONVERSATION_TOKENS: usize = 2048;

/// How much of each text to take. None is the default.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    /// Of a `.jsonl`, conversations.
    pub chunks: Option<usize>,
    /// The tokens in each.
    pub context: Option<usize>,
}

#[derive(PartialEq)]
pub struct ScoredText {
    pub chunks: Chunks,
    /// The tokens whose predictions of the next are scored, in order. Every chunk has some.
    pub places: Vec<usize>,
}

impl ScoredText {
    pub fn of(
        text: &Text,
        extent: Extent,
        (metadata, tokenizer, network): (&Metadata, &Tokenizer, &Network),
    ) -> Result<Self> {
        if let Some(context) = extent.context {
            let most = network.context;
            ensure!(
                context <= most,
                Invalid,
                "this model can be run on at most {most} tokens, so it has no context of {context}"
            );
        }
        if text.is_jsonl {
            check_predicts_tokens(network, "a .jsonl of conversations")?;
            return Self::of_conversations(text, extent, (ChatTemplate::of(metadata)?.as_ref(), tokenizer, network));
        }
        let length = extent.context.unwrap_or(Chunks::usual_length(network));
        let chunks = |count, too_short| Chunks::of(text, tokenizer, network, (count, length), too_short);
        let chunks = match extent.chunks {
            Some(count) => chunks(count, TooShort::Refuse)?,
            None => {
                if extent.context.is_some() {
                    chunks(1, TooShort::Refuse)?;
                }
                chunks((MOST_CHUNKS * CHUNK_TOKENS).div_ceil(length), TooShort::UseWhatThereIs)?
            }
        };
        Ok(Self { places: chunks.second_halves(), chunks })
    }

    /// Each is a chunk of its own, and the assistant's turns are scored. Those that are shorter than the longest are padded.
    fn of_conversations(
        text: &Text,
        extent: Extent,
        (template, tokenizer, network): (Option<&ChatTemplate>, &Tokenizer, &Network),
    ) -> Result<Self> {
        let context = Chunks::length_for(network, extent.context.unwrap_or(CONVERSATION_TOKENS));
        let (wanted, mut taken) = (extent.chunks.unwrap_or(MOST_CHUNKS), Vec::new());
        for conversation in Conversation::all(text, template) {
            let (tokens, places) = tokens_and_places(&conversation?, tokenizer, context).context(&text.name)?;
            if !places.is_empty() {
                taken.push((tokens, places));
            }
            if taken.len() == wanted {
                break;
            }
        }
        if taken.is_empty() || extent.chunks.is_some_and(|wanted| taken.len() < wanted) {
            let count = plural(taken.len(), "conversation");
            let error =
                error!(Invalid, "{} has {count} with an assistant's turn in the first {context} tokens", text.name);
            return Err(if taken.is_empty() { error } else { error.with_remedy(Remedy::FewerChunks(taken.len())) });
        }

        let length = taken.iter().map(|(tokens, _)| tokens.len()).fold(0, usize::max);
        let (mut all_tokens, mut all_places) = (Vec::new(), Vec::new());
        for (mut tokens, places) in taken {
            all_places.extend(places.into_iter().map(|place| all_tokens.len() + place));
            tokens.resize(length, tokens[0]);
            all_tokens.extend(tokens);
        }
        Ok(Self { chunks: Chunks::new(all_tokens, length, network)?, places: all_places })
    }
}

/// Up to `context` tokens, and the places of those that predict an answer or the token that ends one.
fn tokens_and_places(
    conversation: &Conversation<'_>,
    tokenizer: &Tokenizer,
    context: usize,
) -> Result<(Vec<u32>, Vec<usize>)> {
    let text = &conversation.text[..conversation.text.floor_char_boundary(context * MOST_BYTES_PER_TOKEN)];
    let tokens_before = |end: usize| {
        let mut tokens = tokenizer.tokenize_with(&text[..end.min(text.len())], true)?;
        tokens.splice(..0, tokenizer.start.filter(|start| tokens.first() != Some(start)));
        tokens.truncate(context);
        Ok::<_, crate::error::Error>(tokens)
    };
    let (tokens, mut places) = (tokens_before(text.len())?, Vec::new());
    let token_at = |byte| tokens_before(byte).map(|some| some.iter().zip(&tokens).take_while(|(a, b)| a == b).count());
    for answer in conversation.answers() {
        let Range { start, end } = answer?;
        let (first, last) = (token_at(start)?, token_at(end)?);
        if first >= tokens.len() {
            break;
        }
        if start < end {
            places.extend(first.saturating_sub(1)..last.min(tokens.len() - 1));
        }
    }
    places.sort_unstable();
    places.dedup();
    Ok((tokens, places))
}
