//! What an evaluation found.

use std::ops::Range;
use std::path::PathBuf;

use super::llama_perplexity;
use super::models::ModelFile;
use super::options::EvalOptions;
use crate::arch::{Heads, Network};
use crate::forward::divergence::{Divergence, KlResults};
use crate::forward::pooled::Agreement;
use crate::forward::sinks::SinkLoss;
use crate::forward::{CacheCodec, CacheTypes, Estimate, ModelSet, Text};
use crate::output::Inputs;

pub struct Evaluation {
    /// The original comes first.
    pub files: Vec<ModelFile>,
    pub texts: Vec<TextResult>,
    /// The original's, over all the texts. An embedder or a reranker has none.
    pub perplexity: Option<Estimate>,
    /// For each file that was compared, on each text in turn.
    pub results: Vec<Comparison>,
    /// In their place, for an embedder or a reranker.
    pub pooled_results: Vec<PooledComparison>,
    /// If first tokens were tried, for each file after the original.
    pub sinks: Vec<SinkLoss>,
    pub caches: Vec<CacheUse>,
    pub adapters: Vec<(PathBuf, f32)>,
    /// Whether there is a limit, or a runtime to hold to qtool; and what fails those.
    pub is_gated: bool,
    pub problems: Vec<String>,
    /// Where the models ran.
    pub device: String,
    /// The files that no report may replace.
    pub inputs: Inputs,
}

pub struct TextResult {
    pub path: PathBuf,
    /// Whether each chunk is a conversation, of which the assistant's turns are scored.
    pub is_conversations: bool,
    pub chunk_tokens: usize,
    pub chunks: usize,
    pub scored_tokens: usize,
    /// The original's.
    pub perplexity: Option<Estimate>,
}

pub struct Comparison {
    /// Indices among the files and the texts.
    pub file: usize,
    pub text: usize,
    pub runtime: Runtime,
    pub divergence: Divergence,
}

pub struct PooledComparison {
    /// Indices among the files and the texts.
    pub file: usize,
    pub text: usize,
    pub agreement: Agreement,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Runtime {
    Qtool,
    LlamaCpp,
}

/// How keys, or values, were stored.
pub struct CacheUse {
    pub part: &'static str,
    pub codec: CacheCodec,
    pub heads: Heads,
}

impl Evaluation {
    /// `by_text` has qtool's results, and llama.cpp's if it ran, for the `compared` files.
    pub(super) fn record(
        &mut self,
        options: &EvalOptions,
        (set, sources): (&ModelSet, &[Text]),
        compared: Range<usize>,
        by_text: Vec<(KlResults, Vec<Divergence>)>,
    ) {
        let mut nlls = Vec::new();
        for (text, (found, theirs)) in by_text.into_iter().enumerate() {
            self.texts.push(TextResult {
                path: options.texts[text].clone(),
                is_conversations: sources[text].is_jsonl,
                chunk_tokens: set.texts[text].chunks.length,
                chunks: found.original_nlls.len(),
                scored_tokens: found.original_nlls.iter().map(Vec::len).sum(),
                perplexity: Some(Estimate::of_mean(&found.original_nlls).exp()),
            });
            nlls.extend(found.original_nlls);
            for (runtime, divergences) in [(Runtime::Qtool, found.divergences), (Runtime::LlamaCpp, theirs)] {
                let by_file = compared.clone().zip(divergences);
                self.results.extend(by_file.map(|(file, divergence)| Comparison { file, text, runtime, divergence }));
            }
        }
        self.results.sort_by_key(|result| result.file);
        self.perplexity = Some(Estimate::of_mean(&nlls).exp());
    }

    pub(super) fn problem(&self, result: &Comparison, max_kld: Option<f64>) -> Option<String> {
        let (file, text) = (self.files[result.file].path.display(), self.texts[result.text].path.display());
        let mut problem = max_kld.and_then(|limit| result.divergence.beyond(limit));
        if result.runtime == Runtime::LlamaCpp {
            let ours = self.results.iter().find(|ours| (ours.file, ours.text) == (result.file, result.text))?;
            let beyond = problem.map(|beyond| format!("in llama.cpp, {beyond}"));
            problem = llama_perplexity::excess(&result.divergence, &ours.divergence).or(beyond);
        }
        Some(format!("{file}, on {text}: {}", problem?))
    }
}

impl Runtime {
    pub fn name(self) -> &'static str {
        match self {
            Self::Qtool => "qtool",
            Self::LlamaCpp => "llama.cpp",
        }
    }
}

impl CacheUse {
    /// For each size of head that the network has.
    pub(super) fn all(cache: CacheTypes, network: &Network) -> Vec<Self> {
        let mut uses = Vec::<Self>::new();
        for part in network.blocks.iter().map(|block| block.part.sublayer()) {
            if let Some(heads) = part.heads()
                && uses.iter().all(|earlier| earlier.heads != heads)
            {
                let codecs = ["keys", "values"].into_iter().zip(cache.codecs(part));
                uses.extend(codecs.filter_map(|(part, codec)| Some(Self { part, codec: codec?, heads })));
            }
        }
        uses
    }

    /// With the padding of a token's last block.
    pub fn bits_per_value(&self) -> f64 {
        let width = self.heads.key_value * self.heads.width;
        self.codec.format.bits_per_weight() * self.codec.padded_width(width) as f64 / width as f64
    }
}
