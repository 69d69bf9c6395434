//! Models that are compared with their original on the same texts. `eval` and `inspect` both measure divergence through this.

use super::cache_types::CacheTypes;
use super::chunks::Text;
use super::device::{Device, on_device};
use super::divergence::{KlEvaluation, KlResults};
use super::pooled::{self, Agreement};
use super::ready::{check_predicts_tokens, network_to_run, tokenizer_to_run};
use super::scored::{Extent, ScoredText};
use crate::arch::{Network, Pooling};
use crate::base::monitor::{Monitor, Stage};
use crate::error::{Result, ensure};
use crate::model::Model;
use crate::ops::InputPrecision;

pub struct ModelSet {
    pub original: Network,
    pub others: Vec<Network>,
    pub texts: Vec<ScoredText>,
}

impl ModelSet {
    /// As llama.cpp runs a file on a CPU.
    pub const DEFAULT_PRECISION: InputPrecision = InputPrecision::Int8;

    /// Every model must make the same tokens.
    pub fn new(original: &Model, others: &[&Model], texts: &[Text], extent: Extent) -> Result<Self> {
        let network = network_to_run(original)?;
        // Conversations go through the original's template for all, since it is the weights that are judged.
        let chunks_of = |model: &Model, network: &Network| -> Result<Vec<_>> {
            let tokenizer = &tokenizer_to_run(model)?;
            texts.iter().map(|text| ScoredText::of(text, extent, (original.metadata(), tokenizer, network))).collect()
        };
        let mut set = Self { texts: chunks_of(original, &network)?, original: network, others: Vec::new() };
        for other in others {
            let network = network_to_run(other)?;
            let both = format!("{} and {}", original.path().display(), other.path().display());
            ensure!(
                network.vocabulary == set.original.vocabulary,
                Invalid,
                "{both} have vocabularies of different sizes"
            );
            let product = |network: &Network| {
                network
                    .pooling()
                    .map(|it| (it.product, it.layers.last().map_or(network.width, |layer| layer.linear.outputs())))
            };
            ensure!(
                product(&network) == product(&set.original),
                Invalid,
                "{both} have different heads, so they cannot be compared"
            );
            let chunks = chunks_of(other, &network)?;
            let lengths_agree =
                chunks.iter().zip(&set.texts).all(|(one, other)| one.chunks.length == other.chunks.length);
            ensure!(lengths_agree, Invalid, "{both} have contexts of different lengths, one too short for a chunk");
            ensure!(
                chunks == set.texts,
                Invalid,
                "{both} make different tokens of the text, so they cannot be compared"
            );
            set.others.push(network);
        }
        Ok(set)
    }

    /// For each text. `cache_types` are the others'.
    pub fn divergences(
        &self,
        cache_types: CacheTypes,
        device: &Device,
        monitor: &dyn Monitor,
    ) -> Result<Vec<KlResults>> {
        check_predicts_tokens(&self.original, "KL divergence")?;
        let evaluations = Vec::from_iter((0..self.texts.len()).map(|text| self.evaluation(text, cache_types)));
        monitor.start(Stage::Running, evaluations.iter().map(KlEvaluation::steps).sum());
        evaluations
            .iter()
            .map(|evaluation| on_device!(device, monitor, |backend| evaluation.run(backend, monitor)))
            .collect()
    }

    /// The same for models with this head: on each text, each of the others'.
    pub fn agreements(&self, pooling: &Pooling, device: &Device, monitor: &dyn Monitor) -> Result<Vec<Vec<Agreement>>> {
        let networks = || self.others.iter().chain([&self.original]);
        monitor
            .start(Stage::Running, self.texts.iter().flat_map(|text| networks().map(|it| text.chunks.steps(it))).sum());
        let on_text = |text: &ScoredText| {
            let run =
                |network| on_device!(device, monitor, |backend| pooled::run(backend, network, &text.chunks, monitor));
            let theirs = run(&self.original)?;
            self.others.iter().map(|other| Ok(Agreement::of(pooling, &theirs, &run(other)?))).collect()
        };
        self.texts.iter().map(on_text).collect()
    }

    pub fn evaluation(&self, text: usize, cache_types: CacheTypes) -> KlEvaluation<'_> {
        let ScoredText { chunks, places } = &self.texts[text];
        KlEvaluation { cache_types, scored: places.clone(), ..KlEvaluation::new(&self.original, &self.others, chunks) }
    }
}
