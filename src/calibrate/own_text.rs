//! Text that the model writes itself. It is drawn from all that the model has learnt, so a matrix that is fitted to it
//! holds on every kind of input.

use std::collections::{HashSet, VecDeque};

use fastrand::Rng;
use serde_json::json;

use super::openings::Genre;
use crate::arch::Network;
use crate::base::monitor::{Monitor, Stage};
use crate::error::{Result, ensure, error};
use crate::forward::cpu::Cpu;
use crate::forward::{
    CacheTypes, ChatTemplate, Decoder, Device, Session, Tokenizer, cache_bytes, decoder_on_cpu, with_decoder,
};
use crate::model::Model;

/// Passages that are written side by side. With fewer than the least, reading the weights takes most of the time.
const BATCH: std::ops::RangeInclusive<usize> = 16..=128;
const PASSAGE_TOKENS: std::ops::RangeInclusive<usize> = 64..=288;
/// What attention sees of a passage where the cache is in f32. A whole one takes about as much in f16.
const WINDOW: usize = 128;
const CPU_CACHE_BYTES: usize = 4 << 30;
/// For the passages that are dropped, and for text that makes fewer tokens than it was written in.
const SURPLUS: f64 = 1.06;
/// A model that has written so many times the tokens that it needs, and still has too few, writes little but loops.
const MOST_TRIES: usize = 4;
const DRAWN_WORDS: std::ops::Range<usize> = 4..24;
/// A passage loops if most of its runs of this length have come before.
const LOOP_RUN: usize = 4;

/// What the chat template puts around the words of a conversation.
pub struct Turns {
    opening: Vec<u32>,
    /// After the user's, and after the assistant's.
    between: [Vec<u32>; 2],
}

pub struct TextSampler<'a> {
    pub network: &'a Network,
    pub tokenizer: &'a Tokenizer,
    pub turns: Option<&'a Turns>,
    /// Texts of different seeds have no passage in common.
    pub seed: u64,
    pub monitor: &'a dyn Monitor,
}

/// Where text can be written, and what that takes there.
pub struct GenerationPlan {
    pub is_on_gpu: bool,
    pub batch: usize,
    pub bytes: usize,
}

struct Sequence<'a> {
    rng: Rng,
    tokens: Vec<u32>,
    /// What comes next, whatever the model says.
    forced: VecDeque<u32>,
    genre: &'static Genre,
    /// With how many have ended.
    turns: Option<(&'a Turns, usize)>,
}

impl Turns {
    /// None if the model has no template.
    pub fn of(model: &Model, tokenizer: &Tokenizer) -> Result<Option<Self>> {
        const MARK: &str = "QTOOLWORDS";
        let Some(template) = ChatTemplate::of(model.metadata())? else { return Ok(None) };
        let messages = ["user", "assistant", "user"].map(|role| json!({ "role": role, "content": MARK }));
        let text = template.render(&messages, None)?;
        let [opening, first, second, _] = Vec::from_iter(text.split(MARK))[..] else {
            return Err(error!(Invalid, "the model's chat template does not give each message once"));
        };
        let [opening, first, second] = [opening, first, second].map(|part| tokenizer.tokenize_with(part, true));
        let opening = opening?.into_iter().skip_while(|&token| Some(token) == tokenizer.start).collect();
        Ok(Some(Self { opening, between: [first?, second?] }))
    }

    /// A long default system prompt loses its middle. Its ends have the markers of the turns.
    fn opening_within(&self, most: usize) -> Vec<u32> {
        let mut opening = self.opening.clone();
        if opening.len() > most {
            opening.drain(most / 2..opening.len() - most.div_ceil(2));
        }
        opening
    }
}

impl GenerationPlan {
    /// Every weight is needed for every token, so a card must hold them all.
    pub fn choose(network: &Network, device: &Device) -> Self {
        let each = cache_bytes(network, WINDOW) + 12 * network.vocabulary;
        let weights = network.matrix_bytes() as usize;
        let room_on_gpu = device.gpu().map_or(0, |gpu| (gpu.memory_bytes() as usize / 10 * 8).saturating_sub(weights));
        let is_on_gpu = room_on_gpu / each >= *BATCH.start();
        let (room, loaded) = if is_on_gpu { (room_on_gpu, weights) } else { (CPU_CACHE_BYTES, 0) };
        let batch = (room / each).clamp(1, *BATCH.end());
        Self { is_on_gpu, batch, bytes: batch * each + loaded }
    }

    /// It draws from so many of the first tokens. The work must bear being started again.
    pub fn run<T>(
        &self,
        device: &Device,
        (network, vocabulary): (&Network, usize),
        monitor: &dyn Monitor,
        work: impl Fn(&mut dyn Decoder) -> Result<T>,
    ) -> Result<T> {
        let (tokens, cache_types) = (network.context.min(*PASSAGE_TOKENS.end()), CacheTypes::default());
        let session = Session { sequences: self.batch, tokens, window: WINDOW, vocabulary, cache_types, rounds: true };
        if self.is_on_gpu {
            with_decoder(device, (network, session), monitor, work)
        } else {
            work(&mut decoder_on_cpu(&Cpu::default(), network, session))
        }
    }
}

impl TextSampler<'_> {
    /// It makes at least `wanted` tokens.
    pub fn generate(&self, device: &Device, wanted: usize) -> Result<String> {
        if self.network.pooling().is_some() {
            return self.draw(wanted);
        }
        let plan = || GenerationPlan::choose(self.network, device);
        let vocabulary = self.tokenizer.count.min(self.network.vocabulary);
        // If a GPU fails, the CPU takes a batch of its own size.
        plan().run(device, (self.network, vocabulary), self.monitor, |decoder| {
            self.generate_with(decoder, plan().batch, wanted)
        })
    }

    /// For a model that cannot write: the openings of passages, each followed by random words.
    fn draw(&self, wanted: usize) -> Result<String> {
        let (words, rng, mut tokens) = (self.words()?, &mut Rng::with_seed(self.seed), Vec::new());
        // Pieces that are drawn apart may be joined when the text is read.
        while tokens.len() < 2 * wanted {
            tokens.extend(Genre::of_passage(rng.usize(..)).open(self.tokenizer, &words, rng)?);
            tokens.extend((0..rng.usize(DRAWN_WORDS)).map(|_| words[rng.usize(..words.len())]));
        }
        Ok(self.tokenizer.text_of(&tokens)?.replace(['\0', '\r'], ""))
    }

    fn words(&self) -> Result<Vec<u32>> {
        let all = 0..self.tokenizer.count.min(self.network.vocabulary) as u32;
        let words = Vec::from_iter(all.filter(|&token| self.tokenizer.is_normal(token)));
        ensure!(!words.is_empty(), Unsupported, "the model's vocabulary has no ordinary token");
        Ok(words)
    }

    fn generate_with(&self, decoder: &mut dyn Decoder, batch: usize, wanted: usize) -> Result<String> {
        let with_surplus = |tokens: usize| (tokens as f64 * SURPLUS) as usize + 2;
        let words = &self.words()?;
        self.monitor.start(Stage::Writing, with_surplus(wanted) as u64);
        let (mut text, mut kept, mut written, mut passages) = (String::new(), 0, 0, 0);
        while kept < wanted {
            ensure!(written < MOST_TRIES * wanted.max(1024), Invalid + GiveText, "the model writes little but loops");
            let missing = with_surplus(wanted - kept);
            let count = missing.div_ceil(2 * PASSAGE_TOKENS.start()).min(batch);
            let rounds = missing.div_ceil(count * PASSAGE_TOKENS.end());
            let length = missing.div_ceil(count * rounds).max(*PASSAGE_TOKENS.start()).min(self.network.context);
            let starts = (passages..passages + count).map(|number| self.start(number, words, length));
            for Sequence { tokens, genre, .. } in
                self.generate_batch(decoder, starts.collect::<Result<_>>()?, words, length)?
            {
                let tokens = &tokens[usize::from(self.tokenizer.start.is_some())..];
                if !loops(tokens, genre.is_repetitive) {
                    // A text file cannot have these two, or does not keep them.
                    let passage = self.tokenizer.text_of(tokens)?.replace(['\0', '\r'], "");
                    kept += self.tokenizer.tokenize_with(&passage, true)?.len().saturating_sub(1);
                    text.extend([&passage, "\n\n"]);
                }
            }
            (written, passages) = (written + count * length, passages + count);
        }
        Ok(text)
    }

    fn start(&self, number: usize, words: &[u32], length: usize) -> Result<Sequence<'_>> {
        let genre = Genre::of_passage(number);
        let turns = self.turns.filter(|_| genre.is_chat);
        let mut rng = Rng::with_seed(xxhash_rust::xxh3::xxh3_64_with_seed(&(number as u64).to_le_bytes(), self.seed));
        let mut forced = VecDeque::from_iter(self.tokenizer.start);
        forced.extend(turns.into_iter().flat_map(|turns| turns.opening_within(length / 2)));
        forced.extend(genre.open(self.tokenizer, words, &mut rng)?);
        Ok(Sequence { rng, tokens: Vec::new(), forced, genre, turns: turns.map(|turns| (turns, 0)) })
    }

    fn generate_batch<'a>(
        &self,
        decoder: &mut dyn Decoder,
        mut passages: Vec<Sequence<'a>>,
        words: &[u32],
        length: usize,
    ) -> Result<Vec<Sequence<'a>>> {
        let (tokenizer, paragraph) = (self.tokenizer, self.tokenizer.tokenize("\n\n")?);
        decoder.seek(0);
        for _ in 0..length {
            self.monitor.check_interrupted()?;
            let (tokens, shares): (Vec<_>, Vec<_>) = passages.iter_mut().map(Sequence::advance).unzip();
            for (passage, token) in passages.iter_mut().zip(decoder.draw(&tokens, &shares)?) {
                match &mut passage.turns {
                    _ if !passage.forced.is_empty() => {}
                    _ if !tokenizer.ends_turn(token) => passage.forced.push_back(token),
                    Some((turns, ended)) if !turns.between[*ended % 2].is_empty() => {
                        passage.forced.extend(&turns.between[*ended % 2]);
                        *ended += 1;
                    }
                    _ => passage.forced.extend(paragraph.iter().chain(&passage.genre.open(
                        tokenizer,
                        words,
                        &mut passage.rng,
                    )?)),
                }
            }
            self.monitor.advance(passages.len() as u64);
        }
        Ok(passages)
    }
}

impl Sequence<'_> {
    /// Its next token, and the share with which to draw the one after.
    fn advance(&mut self) -> (u32, f32) {
        let token = self.forced.pop_front().expect("a token is drawn whenever none is left");
        self.tokens.push(token);
        (token, if self.forced.is_empty() { self.rng.f64() as f32 } else { 0.0 })
    }
}

/// Code may repeat itself more, since some vocabularies have a token for each space of an indent.
fn loops(tokens: &[u32], is_repetitive: bool) -> bool {
    (if is_repetitive { 4 } else { 2 }) * HashSet::<_>::from_iter(tokens.windows(LOOP_RUN)).len()
        < tokens.windows(LOOP_RUN).len()
}

#[cfg(test)]
mod tests {
    use super::loops;

    #[test]
    fn a_passage_that_ends_in_a_long_loop_is_dropped_and_one_with_a_refrain_is_not() {
        assert!(loops(&Vec::from_iter((0..40).chain((50..59).cycle().take(160))), false));
        assert!(!loops(
            &Vec::from_iter((0..10).flat_map(|verse| (100 * verse..100 * verse + 12).chain(50..58))),
            false
        ));
    }
}
