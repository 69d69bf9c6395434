//! The chunks to calibrate on: an equal share from each of the user's files, and from what the model writes itself.

use std::path::PathBuf;
use std::sync::OnceLock;

use super::conversations;
use super::own_text::{TextSampler, Turns};
use super::streams::stream_floats;
use crate::arch::Network;
use crate::base::monitor::Monitor;
use crate::base::text::{plural, printable, size};
use crate::error::{Remedy, Result};
use crate::forward::{CHUNK_TOKENS, ChatTemplate, Chunks, Device, Text, Tokenizer, network_to_run, tokenizer_to_run};
use crate::model::Model;
use crate::output::Target;

/// Enough for a token of most text, so that most chunks take one try.
const USUAL_BYTES_PER_TOKEN: usize = 6;
/// A chunk starts on a line if one begins within so many bytes.
const LINE_SEARCH_BYTES: usize = 256;

/// The amounts that are taken by default, in chunks of the usual length.
const CHUNKS: [usize; 3] = [128, 256, 512];

#[derive(Clone)]
pub struct TextOptions {
    pub files: Vec<PathBuf>,
    pub writes_own: bool,
    /// In all. By default, as many as suit the device.
    pub chunks: Option<usize>,
    /// Whether the names of control tokens in plain files stand for those tokens.
    pub parses_special: bool,
}

pub struct Corpus {
    network: Network,
    pub tokenizer: Tokenizer,
    from_files: Vec<u32>,
    pub own_chunks: usize,
    pub chunk_length: usize,
    turns: Option<Turns>,
    /// What an earlier run wrote, to take in place of writing.
    pub own_text: Option<String>,
    pub save_own_text: Vec<Target>,
    chunks: OnceLock<Chunks>,
}

struct Source {
    text: Text,
    /// Whole chunks.
    taken: Vec<u32>,
    /// How many tokens it has, if it was tokenized whole.
    all_tokens: Option<usize>,
}

impl Corpus {
    /// Refuses a model that cannot be run, and files that do not fill the chunks. It says how much of each it takes.
    pub fn new(model: &Model, options: &TextOptions, device: &Device, monitor: &dyn Monitor) -> Result<Self> {
        let ready = network_to_run(model).and_then(|network| Ok((network, tokenizer_to_run(model)?)));
        let (network, tokenizer) = ready.map_err(|error| error.with_remedy(Remedy::UseImatrix))?;
        let length = Chunks::length_for(&network, Chunks::usual_length(&network));
        // A model that pools cannot write. Words drawn from its vocabulary stand in only where no text is given.
        let writes_own = options.writes_own && (network.pooling().is_none() || options.files.is_empty());
        let mut sources =
            options.files.iter().map(|path| Source::read(path, model, options)).collect::<Result<Vec<_>>>()?;
        let chunks = options.chunks.unwrap_or_else(|| {
            let mut chunks = default_chunks(&network, length, device);
            if options.writes_own && !writes_own {
                let available =
                    |source: &Source| spread(&source.text.text, &tokenizer, source.text.parses_special, chunks, length);
                let tokens = sources.iter().filter_map(|source| available(source).ok()).map(|(tokens, _)| tokens.len());
                chunks = (tokens.sum::<usize>() / length).clamp(1, chunks);
            }
            monitor.note(&format!(
                "Taking {} of {length} tokens, the default for this model on {}",
                plural(chunks, "chunk"),
                device.describe()
            ));
            chunks
        });
        let left = share_out(&mut sources, (chunks, writes_own), &tokenizer, length)?;
        sources.iter().for_each(|source| monitor.note(&source.usage(length)));

        let mut turns = None;
        if let (true, Some(pooling)) = (writes_own, network.pooling()) {
            monitor.note(&format!(
                "As {}, it cannot write, so it is calibrated on words drawn from its vocabulary",
                pooling.describe()
            ));
        } else if writes_own {
            match Turns::of(model, &tokenizer) {
                Ok(found) => turns = found,
                Err(error) => monitor.warn(&format!("{error}; so the model writes no conversations")),
            }
        }
        Ok(Self {
            from_files: sources.into_iter().flat_map(|source| source.taken).collect(),
            own_chunks: left,
            chunk_length: length,
            turns,
            own_text: None,
            save_own_text: Vec::new(),
            chunks: OnceLock::new(),
            network,
            tokenizer,
        })
    }

    /// Of the text that was asked for. What the model writes counts by its amount, since it differs between devices.
    pub fn digest(&self, seed: u64) -> u64 {
        let mut hash = xxhash_rust::xxh3::Xxh3::with_seed(seed);
        hash.update(bytemuck::cast_slice(&self.from_files));
        hash.update(&(self.own_chunks as u64).to_le_bytes());
        hash.digest()
    }

    /// In all, and those that the model has yet to write.
    pub fn tokens(&self) -> (usize, usize) {
        let own = self.own_chunks * self.chunk_length;
        (self.from_files.len() + own, if self.own_text.is_some() { 0 } else { own })
    }

    pub(super) fn chunks(&self, device: &Device, monitor: &dyn Monitor) -> Result<&Chunks> {
        if let Some(chunks) = self.chunks.get() {
            return Ok(chunks);
        }
        let (network, tokenizer, mut tokens) = (&self.network, &self.tokenizer, self.from_files.clone());
        if self.own_chunks > 0 {
            let sampler = TextSampler { network, tokenizer, turns: self.turns.as_ref(), seed: 0, monitor };
            let text = self.own_text.clone().map_or_else(|| sampler.generate(device, self.tokens().1), Ok)?;
            self.save_own_text.iter().try_for_each(|file| file.write(text.as_bytes()))?;
            // By way of text, so that a saved copy gives the same chunks.
            tokens.extend(spread(&text, tokenizer, true, self.own_chunks, self.chunk_length)?.0);
        }
        let chunks = Chunks::started(tokens, self.chunk_length, tokenizer, network)?;
        Ok(self.chunks.get_or_init(|| chunks))
    }
}

impl Source {
    fn read(path: &std::path::Path, model: &Model, options: &TextOptions) -> Result<Self> {
        let mut text = Text::read(path)?;
        text.parses_special |= options.parses_special;
        if text.is_jsonl {
            text = conversations::render(text, ChatTemplate::of(model.metadata())?.as_ref())?;
        }
        Ok(Self { text, taken: Vec::new(), all_tokens: None })
    }

    fn usage(&self, length: usize) -> String {
        let Self { text: Text { name, file_bytes, .. }, taken, all_tokens, .. } = self;
        let of = all_tokens.map_or_else(|| size(*file_bytes as u64), |tokens| plural(tokens, "token"));
        format!(
            "{}: {} of {length} tokens, spread over its {of}",
            printable(name.as_bytes()),
            plural(taken.len() / length, "chunk")
        )
    }
}

/// More text is always better. A card with matrix cores has the time for it, and takes as much as leaves half its memory free.
fn default_chunks(network: &Network, length: usize, device: &Device) -> usize {
    let amounts = CHUNKS.map(|chunks| chunks * CHUNK_TOKENS / Chunks::usual_length(network));
    let Some(gpu) = device.gpu().filter(|gpu| gpu.workspace.builtin.cores().is_some() && gpu.info().kind == "discrete")
    else {
        return amounts[0];
    };
    let fits = |chunks: &usize| {
        (size_of::<f32>() * stream_floats(network, chunks * length, true)) as u64 <= gpu.memory_bytes() / 2
    };
    amounts.into_iter().rfind(fits).unwrap_or(amounts[0])
}

/// What a short file cannot fill goes to the others. Returns the chunks that are left for the model to write.
fn share_out(
    sources: &mut [Source],
    (chunks, writes_own): (usize, bool),
    tokenizer: &Tokenizer,
    length: usize,
) -> Result<usize> {
    let (mut left, own) = (chunks, usize::from(writes_own));
    loop {
        let has_more = |source: &&mut Source| source.all_tokens.is_none_or(|all| all >= source.taken.len() + length);
        let open = Vec::from_iter(sources.iter_mut().filter(has_more));
        let count = open.len();
        for (index, source) in open.into_iter().enumerate() {
            let (had, share) = (source.taken.len() / length, left.div_ceil(count - index + own));
            if share > 0 {
                (source.taken, source.all_tokens) =
                    spread(&source.text.text, tokenizer, source.text.parses_special, had + share, length)?;
                left = left + had - source.taken.len() / length;
            }
        }
        if left == 0 || count == 0 || writes_own {
            break;
        }
    }
    if let Some(Source { text, all_tokens: Some(tokens), .. }) =
        sources.iter().find(|source| source.all_tokens.is_some_and(|all| all < length))
    {
        let wanted = if sources.len() + own == 1 { chunks } else { 1 };
        return Err(Chunks::too_short(&text.name, (*tokens, text.file_bytes), (0, wanted), length));
    }
    if left == 0 || writes_own {
        return Ok(left);
    }
    let name = Vec::from_iter(sources.iter().map(|source| source.text.name.as_str())).join(" with ");
    let total = |of: fn(&Source) -> usize| sources.iter().map(of).sum();
    let sizes = (total(|source| source.all_tokens.unwrap_or(0)), total(|source| source.text.file_bytes));
    Err(Chunks::too_short(&name, sizes, (chunks - left, chunks), length))
}

/// Up to `wanted` chunks, at even steps through the text. Also returns its number of tokens, if it is short enough that
/// all of it was tokenized.
fn spread(
    text: &str,
    tokenizer: &Tokenizer,
    parses_special: bool,
    wanted: usize,
    length: usize,
) -> Result<(Vec<u32>, Option<usize>)> {
    let step = text.len() / wanted;
    if step >= 2 * USUAL_BYTES_PER_TOKEN * length {
        let mut taken = Vec::new();
        for index in 0..wanted {
            let mut part = &text[text.floor_char_boundary(index * step)..text.floor_char_boundary((index + 1) * step)];
            if index > 0
                && let Some(line_end) = part.bytes().take(LINE_SEARCH_BYTES).position(|byte| byte == b'\n')
            {
                part = &part[line_end + 1..];
            }
            let mut bytes = USUAL_BYTES_PER_TOKEN * length;
            let tokens = loop {
                let tokens = tokenizer.tokenize_with(&part[..part.floor_char_boundary(bytes)], parses_special)?;
                if tokens.len() > length || bytes >= part.len() {
                    break tokens;
                }
                bytes *= 2;
            };
            taken.extend(tokenizer.start.into_iter().chain(tokens).take(length));
        }
        if taken.len() == wanted * length {
            return Ok((taken, None));
        }
    }
    let tokens = Vec::from_iter(tokenizer.start.into_iter().chain(tokenizer.tokenize_with(text, parses_special)?));
    let (whole, count) = (tokens.len() / length, wanted.min(tokens.len() / length));
    let chunk = |index: usize| &tokens[index * whole / count * length..][..length];
    Ok(((0..count).flat_map(chunk).copied().collect(), Some(tokens.len())))
}
