//! The heads of embedders and rerankers.

use super::Builder;
use crate::arch::network::pooling_type::*;
use crate::arch::network::*;
use crate::error::{Result, bail, ensure};

pub const TANH: Activation = Activation::SoftCap(1.0);

/// How a family's rerankers differ.
#[derive(Clone, Copy)]
pub struct Classifier {
    pub pool: Pool,
    pub activation: Activation,
    pub product: Pooled,
}

impl Builder<'_> {
    /// Where no key says, as in the files of llama.cpp's converter, a classifier makes it a reranker, and otherwise the mean is taken.
    pub fn pooling(&mut self, classifier: Classifier) -> Result<Head> {
        let is_classifier = self.rows_of("cls.output").is_some() || self.rows_of("cls").is_some();
        let pool = match self.count("pooling_type") as u32 {
            RANK => return self.classifier(classifier),
            0 if is_classifier => return self.classifier(classifier),
            0 | MEAN => Pool::Mean,
            FIRST => Pool::First,
            LAST => Pool::Last,
            other => bail!(Damaged, "its pooling_type is {other}, which is of no known kind"),
        };
        let (mut layers, mut width) = (Vec::new(), self.width);
        for stem in ["dense_2", "dense_3"] {
            if let Some(rows) = self.rows_of(stem) {
                layers.push(HeadLayer::plain(self.named_linear(stem, &[width, rows])?));
                width = rows;
            }
        }
        Ok(Head::Pooling(Pooling { pool, layers, product: Pooled::Embedding }))
    }

    /// llama.cpp makes an embedder of any language model that has a `pooling_type`.
    pub(super) fn with_pooling_if_set(&mut self, mut network: Network) -> Result<Network> {
        if network.pooling().is_some() || self.count("pooling_type") == 0 {
            return Ok(network);
        }
        let is_qwen3 = ["qwen3", "qwen3vl"].contains(&self.model.metadata().architecture());
        if self.count("pooling_type") as u32 == RANK && !is_qwen3 {
            self.omit("it is a reranker, and of the language models qtool runs only Qwen3 as one".into());
            return Ok(network);
        }
        network.head =
            self.pooling(Classifier { pool: Pool::Last, activation: TANH, product: Pooled::Probabilities })?;

        let is_plain = |block: &Block| match &block.part {
            Part::Attention(attention) => attention.scoring.window.is_none(),
            part => matches!(part.sublayer().cache(), CacheShape::Nothing),
        };
        if self.flag("attention.causal") == Some(false) && network.blocks.iter().all(is_plain) {
            network.blocks.iter_mut().for_each(Block::see_both_ways);
        }
        Ok(network)
    }

    fn classifier(&mut self, classifier: Classifier) -> Result<Head> {
        let (width, mut layers) = (self.width, Vec::new());
        if self.rows_of("cls").is_some() {
            let activation = self.activation("classifier.activation", classifier.activation)?;
            let norm =
                self.rows_of("cls.norm").map(|_| self.named_norm(NormKind::Layer, "cls.norm", width)).transpose()?;
            layers.push(HeadLayer { linear: self.named_linear("cls", &[width, width])?, activation, norm });
        }
        if self.rows_of("cls.output").is_some() {
            let labels =
                self.model.metadata().array(&self.key("classifier.output_labels")).map_or(1, |labels| labels.len());
            layers.push(HeadLayer::plain(self.named_linear("cls.output", &[width, labels.max(1)])?));
        }
        ensure!(!layers.is_empty(), Damaged, "it is a reranker, and has no tensor cls.output.weight");
        let pool = match self.count("classifier.pooling_type") as u32 {
            MEAN => Pool::Mean,
            FIRST => Pool::First,
            _ => classifier.pool,
        };
        Ok(Head::Pooling(Pooling { pool, layers, product: classifier.product }))
    }

    /// The two forms of GELU differ by under 0.001, so the one with tanh serves for both.
    pub fn activation(&self, setting: &str, default: Activation) -> Result<Activation> {
        Ok(match self.text(setting) {
            None => default,
            Some("gelu" | "gelu_new" | "gelu_pytorch_tanh") => Activation::Gelu,
            Some("silu" | "swish") => Activation::Silu,
            Some("tanh") => TANH,
            Some(other) => bail!(Unsupported, "its {setting} is {other:?}"),
        })
    }
}

impl Block {
    pub(in crate::arch) fn see_both_ways(&mut self) {
        if let Part::Attention(attention) = &mut self.part {
            attention.scoring = attention.scoring.clone().both_ways();
        }
    }
}
