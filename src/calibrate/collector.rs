//! Adding up the activations of a forward pass, by site and expert.

use std::collections::HashMap;

use super::correction::Correction;
use super::hessian::{Hessian, Sum};
use super::squares::Squares;
use crate::arch::{Linear, SiteKind};
use crate::error::Result;
use crate::format::measure::median;
use crate::forward::{Backend, Drift, ForwardPass, Observer, Place, Seen, Shaped, State, Tap};
use crate::model::Tensor;

/// Most heads rest most of their attention on a chunk's first token, so an error in its key or value
/// reaches every later one. It counts as so many tokens there.
const FIRST_TOKEN_WEIGHT: f32 = 64.0;
/// With fewer tokens than this for each column of the widest matrix, a text is short.
const AMPLE_TOKENS_PER_COLUMN: usize = 4;
/// The most that a token of a short text counts, however small its inputs.
const SMALL_TOKEN_WEIGHT: f32 = 2.0;
/// An expert's hidden units are its own, so the layer has nothing to say of them. Their prior is that all are alike, and
/// it counts as so many tokens: enough that a unit which a few tokens left at zero is not taken to be dead.
const HIDDEN_PRIOR_TOKENS: f32 = 16.0;

/// What the text showed of one site, or of one expert there.
pub struct Statistics<'a, M> {
    pub tap: Tap,
    /// The matrices that take these inputs; for an expert, the stacks that hold its matrices.
    pub consumers: &'a [&'a Tensor],
    pub hessian: &'a Hessian,
    /// Only in a pass with a quantized lane.
    pub correction: Option<&'a Correction<M>>,
    pub tokens: usize,
}

pub trait Consumer<M> {
    fn consume(&mut self, statistics: &Statistics<'_, M>) -> Result<()>;

    /// As for an [`Observer`].
    fn quantized(&self, _linear: &Linear) -> Option<Linear> {
        None
    }

    fn between_layers(&mut self, _state: &State<M>) -> Result<()> {
        Ok(())
    }
}

struct Sums<M> {
    hessian: Sum<M>,
    /// Of the inputs times their drift, transposed.
    products: Option<Drift<M>>,
    tokens: usize,
    /// Of the tokens' weights, and of their squares.
    weights: f64,
    squared_weights: f64,
}

pub struct Collector<'a, B: Backend> {
    pass: &'a ForwardPass<'a, B>,
    open: HashMap<Tap, Sums<B::Matrix>>,
    /// The inputs of all tokens to the layer's experts, while those run. The experts share their correction.
    layer_input: Option<(Hessian, Option<Correction<B::Matrix>>)>,
    is_text_short: bool,
    pub squares: Squares<'a, B>,
    consumer: &'a mut dyn Consumer<B::Matrix>,
}

impl<'a, B: Backend> Collector<'a, B> {
    pub fn new(pass: &'a ForwardPass<'a, B>, consumer: &'a mut dyn Consumer<B::Matrix>) -> Self {
        let is_too_wide = |id| pass.chunks.tokens.len() < AMPLE_TOKENS_PER_COLUMN * pass.network.site(id).width();
        let is_text_short = pass.network.sites().any(is_too_wide);
        Self { pass, open: HashMap::new(), layer_input: None, is_text_short, squares: Squares::new(pass), consumer }
    }

    /// How much each token counts, unless all count once.
    fn weights(&self, tap: Tap, seen: &Seen<'_, B::Matrix>) -> Result<Option<Vec<f32>>> {
        let ForwardPass { backend, network, chunks, .. } = self.pass;
        let makes_keys =
            tap.site.kind == SiteKind::AttentionInput && network.layers[tap.site.layer].mixer.heads().is_some();
        if seen.weights.is_some() || !makes_keys && !self.is_text_short {
            return Ok(seen.weights.map(Vec::from));
        }
        let mut weights = vec![1.0; seen.values.columns()];
        if self.is_text_short {
            // A few tokens with large inputs would make up most of the sums, which would then fit their accidents.
            let sizes = backend.squares(seen.values.whole())?;
            let typical = median(&sizes);
            for (weight, size) in weights.iter_mut().zip(sizes).filter(|_| typical > 0.0) {
                *weight = (typical / size).sqrt().min(SMALL_TOKEN_WEIGHT);
            }
        }
        let first = if makes_keys { FIRST_TOKEN_WEIGHT } else { 1.0 };
        weights.iter_mut().step_by(chunks.length).for_each(|weight| *weight = first);
        Ok(Some(weights))
    }

    fn shared_input(&self, tap: Tap) -> Option<&(Hessian, Option<Correction<B::Matrix>>)> {
        self.layer_input.as_ref().filter(|_| tap.expert.is_some() && tap.site.kind.is_shared_by_experts())
    }

    /// Turns an expert's sums into means. The fewer tokens it saw, the more it leans on what its layer saw. Returns the
    /// factor that its own sums end up with.
    fn settle_expert(&self, tap: Tap, hessian: &mut Hessian, weights: f64, squared_weights: f64) -> f32 {
        let all_tokens = self.pass.chunks.tokens.len() as f32;
        let to_mean = if weights > 0.0 { (f64::from(all_tokens) / weights) as f32 } else { 0.0 };
        hessian.scale(to_mean);
        hessian.effective_tokens = (weights * weights / squared_weights.max(f64::MIN_POSITIVE)) as f32;
        let own_share = match self.shared_input(tap) {
            // A Hessian needs about as many tokens as it has columns before it says more than the layer's does.
            Some((layer, _)) => hessian.blend(layer, layer.values.rows() as f32),
            None => hessian.blend(&hessian.isotropic(all_tokens), HIDDEN_PRIOR_TOKENS),
        };
        to_mean * own_share
    }
}

impl<B: Backend> Observer<B::Matrix> for Collector<'_, B> {
    fn observe(&mut self, tap: Tap, seen: Seen<'_, B::Matrix>) -> Result<()> {
        let (&ForwardPass { backend, network, chunks, .. }, weights) = (self.pass, self.weights(tap, &seen)?);
        let (width, tokens, scale) = (seen.values.rows(), seen.values.columns(), (chunks.tokens.len() as f32).recip());
        self.squares.observe(tap, Seen { drift: None, ..seen })?;
        let sums = self.open.entry(tap).or_insert_with(|| Sums::zeros(backend, width));
        sums.tokens += tokens;
        let each = || (0..tokens).map(|token| f64::from(weights.as_ref().map_or(1.0, |weights| weights[token])));
        sums.weights += each().sum::<f64>();
        sums.squared_weights += each().map(|weight| weight * weight).sum::<f64>();

        let roots = weights.map(|weights| Vec::from_iter(weights.into_iter().map(f32::sqrt)));
        let weighted = roots.as_ref().map(|roots| {
            let mut copy = backend.select(seen.values, width, 0..width);
            backend.scale(&mut copy, roots);
            copy
        });
        let values = weighted.as_ref().unwrap_or(seen.values);
        sums.hessian.add(backend, values, scale);

        // Correcting a tied output matrix would change the embedding too.
        let is_looked_up = tap.site.kind == SiteKind::Output && network.is_tied();
        let Some(mut drift) = seen.drift.filter(|_| !is_looked_up) else { return Ok(()) };
        let products = sums.products.get_or_insert_with(|| match &drift {
            Drift::Inputs(_) => Drift::Inputs(backend.zeros(width, width)),
            Drift::Outputs(drift) => Drift::Outputs(backend.zeros(width, drift.rows())),
        });
        let (Drift::Inputs(drift) | Drift::Outputs(drift)) = &mut drift;
        let (Drift::Inputs(products) | Drift::Outputs(products)) = products;
        roots.inspect(|roots| backend.scale(drift, roots));
        backend.add_product([values.whole(), drift.whole().transposed()], scale, products, Place::Row(0));
        Ok(())
    }

    fn finish(&mut self, tap: Tap) -> Result<()> {
        self.squares.finish(tap)?;
        let (backend, site) = (self.pass.backend, self.pass.network.site(tap.site));
        let Sums { hessian, products, tokens, weights, squared_weights } =
            self.open.remove(&tap).unwrap_or_else(|| Sums::zeros(backend, site.width()));
        let mut hessian = hessian.finish(backend, tokens as f32)?;
        let scale = tap.expert.map_or(1.0, |_| self.settle_expert(tap, &mut hessian, weights, squared_weights));
        let own = products.map_or(Ok(None), |products| Correction::new(backend, &hessian, products, scale))?;

        let (consumers, layer_input) = (site.consumers_for(tap.expert), self.layer_input.take());
        let shared = layer_input.as_ref().filter(|_| tap.expert.is_some() && tap.site.kind.is_shared_by_experts());
        let correction = shared.map_or(&own, |(_, correction)| correction).as_ref();
        if !consumers.is_empty() {
            self.consumer.consume(&Statistics { tap, consumers, hessian: &hessian, correction, tokens })?;
        }
        let feeds_experts = tap.expert.is_none() && !site.expert_consumers.is_empty();
        self.layer_input = if feeds_experts { Some((hessian, own)) } else { layer_input };
        Ok(())
    }

    fn quantized(&self, linear: &Linear) -> Option<Linear> {
        self.consumer.quantized(linear)
    }

    fn between_layers(&mut self, state: &State<B::Matrix>) -> Result<()> {
        self.layer_input = None;
        self.consumer.between_layers(state)
    }
}

impl<M: Shaped> Sums<M> {
    fn zeros(backend: &impl Backend<Matrix = M>, width: usize) -> Self {
        Self { hessian: Sum::zeros(backend, width), products: None, tokens: 0, weights: 0.0, squared_weights: 0.0 }
    }
}
