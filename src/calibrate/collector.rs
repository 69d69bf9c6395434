//! Adding up the activations of a forward pass, by site and expert.

use std::collections::HashMap;

use super::hessian::Hessian;
use crate::arch::{Network, SiteKind};
use crate::error::Result;
use crate::forward::cpu::{Activations, Cpu, Pool};
use crate::forward::{Chunks, Observer, Tap};
use crate::model::Tensor;

/// Most heads rest most of their attention on a chunk's first token, so an error in its key or value
/// reaches every later one. It counts as so many tokens there; 512 measured the same.
const FIRST_TOKEN_WEIGHT: f32 = 64.0;
/// An expert's hidden units are its own, so the layer has nothing to say of them. Their prior is that all are alike, and
/// it counts as so many tokens: enough that a unit which a few tokens left at zero is not taken to be dead.
const HIDDEN_PRIOR_TOKENS: f32 = 16.0;

/// What the text showed of one site, or of one expert there.
pub struct Statistics<'a> {
    pub tap: Tap,
    /// The matrices that take these inputs; for an expert, the stacks that hold its matrices.
    pub consumers: &'a [&'a Tensor],
    pub hessian: &'a Hessian,
    /// What an importance matrix holds: each input's mean square, with every token counting alike.
    pub mean_squares: &'a [f32],
    pub tokens: usize,
}

struct Sums {
    hessian: Hessian,
    squares: Vec<f32>,
    tokens: usize,
    /// For an expert, of its tokens' weights and of their squares.
    weights: f64,
    squared_weights: f64,
}

pub struct Collector<'a> {
    network: &'a Network,
    chunks: &'a Chunks,
    open: HashMap<Tap, Sums>,
    /// The inputs of all tokens to the layer's experts, while those run.
    layer_input: Option<Hessian>,
    pool: Pool,
    consume: &'a mut dyn FnMut(&Statistics<'_>) -> Result<()>,
}

impl<'a> Collector<'a> {
    pub fn new(
        network: &'a Network,
        chunks: &'a Chunks,
        consume: &'a mut dyn FnMut(&Statistics<'_>) -> Result<()>,
    ) -> Self {
        Self { network, chunks, open: HashMap::new(), layer_input: None, pool: Pool::default(), consume }
    }

    /// Turns an expert's sums into means. The fewer tokens it saw, the more it leans on what its layer saw.
    fn settle_expert(&self, kind: SiteKind, sums: &mut Sums) {
        let (hessian, all_tokens) = (&mut sums.hessian, self.chunks.tokens.len() as f32);
        if sums.weights > 0.0 {
            hessian.scale((f64::from(all_tokens) / sums.weights) as f32);
            hessian.effective_tokens = (sums.weights * sums.weights / sums.squared_weights) as f32;
            sums.squares.iter_mut().for_each(|square| *square *= all_tokens / sums.tokens as f32);
        }
        match self.layer_input.as_ref().filter(|_| kind.is_shared_by_experts()) {
            // A Hessian needs about as many tokens as it has columns before it says more than the layer's does.
            Some(layer) => hessian.blend(layer, sums.squares.len() as f32),
            None => hessian.blend(&hessian.isotropic(all_tokens), HIDDEN_PRIOR_TOKENS),
        }
    }
}

impl Observer<Cpu> for Collector<'_> {
    fn observe(&mut self, tap: Tap, values: &Activations, shares: Option<&[f32]>) {
        let sums = self.open.entry(tap).or_insert_with(|| Sums::zeros(values.width));
        let mut weights = vec![1.0; values.tokens];
        if let Some(shares) = shares {
            // An error in an expert's output reaches the residual stream times the expert's share.
            weights = shares.iter().map(|share| share * share).collect();
        } else if tap.site.kind == SiteKind::AttentionInput
            && self.network.layers[tap.site.layer].mixer.heads().is_some()
        {
            weights.iter_mut().step_by(self.chunks.length).for_each(|weight| *weight = FIRST_TOKEN_WEIGHT);
        }
        sums.tokens += values.tokens;
        sums.weights += weights.iter().map(|&weight| f64::from(weight)).sum::<f64>();
        sums.squared_weights += weights.iter().map(|&weight| f64::from(weight).powi(2)).sum::<f64>();

        let scale = (self.chunks.tokens.len() as f32).recip();
        sums.hessian.add(values.matrix.view(), &weights, scale, &mut sums.squares, &self.pool);
    }

    fn finish(&mut self, tap: Tap) -> Result<()> {
        let site = self.network.site(tap.site);
        let consumers = site.consumers_for(tap.expert);
        let mut sums = self.open.remove(&tap).unwrap_or_else(|| Sums::zeros(site.width()));
        match tap.expert {
            Some(_) => self.settle_expert(tap.site.kind, &mut sums),
            None => sums.hessian.effective_tokens = sums.tokens as f32,
        }
        let Sums { hessian, squares, tokens, .. } = sums;
        if !consumers.is_empty() {
            (self.consume)(&Statistics { tap, consumers, hessian: &hessian, mean_squares: &squares, tokens })?;
        }
        if tap.expert.is_none() {
            self.layer_input = (!site.expert_consumers.is_empty()).then_some(hessian);
        }
        Ok(())
    }
}

impl Sums {
    fn zeros(width: usize) -> Self {
        Self {
            hessian: Hessian::zeros(width),
            squares: vec![0.0; width],
            tokens: 0,
            weights: 0.0,
            squared_weights: 0.0,
        }
    }
}
