//! Adding up the activations of a forward pass, by site and expert.

use std::collections::HashMap;
use std::sync::Arc;

use super::correction::Correction;
use super::hessian::{Hessian, SUM_STRIP, Sum};
use super::observer::{ActivationError, HookPoint, Observer, SiteInputs};
use super::squares::ImatrixCollector;
use super::token_weights;
use crate::arch::{Network, SiteKind};
use crate::error::Result;
use crate::forward::{ForwardPass, Place, Shaped, State, TrainingBackend};
use crate::model::Tensor;

/// With fewer tokens than this for each column of the widest matrix, a text is short.
const AMPLE_TOKENS_PER_COLUMN: usize = 4;
/// An expert's hidden units are its own, so the layer has nothing to say of them. Their prior is that all are alike, and
/// it counts as so many tokens: enough that a unit which a few tokens left at zero is not taken to be dead.
const HIDDEN_PRIOR_TOKENS: f32 = 16.0;

/// What the text showed of one site, or of one expert there.
pub struct Statistics<'a, M> {
    pub point: HookPoint,
    /// The matrices that take these inputs; for an expert, the stacks that hold its matrices.
    pub consumers: &'a [&'a Tensor],
    pub hessian: &'a Hessian,
    /// Only in a pass with a quantized stream.
    pub correction: Option<&'a Correction<M>>,
    pub tokens: usize,
}

pub trait Consumer<M> {
    fn consume(&mut self, statistics: &Statistics<'_, M>) -> Result<()>;

    /// These three are as for an [`Observer`].
    fn quantized(&self) -> Option<Arc<Network>> {
        None
    }

    fn input_block(&self, _point: HookPoint) -> Option<usize> {
        None
    }

    fn between_layers(&mut self, _state: &State<M>) -> Result<()> {
        Ok(())
    }
}

struct Sums<M> {
    hessian: Sum<M>,
    /// Of the inputs times their errors, transposed.
    products: Option<ActivationError<M>>,
    tokens: usize,
    /// Of the tokens' weights, and of their squares.
    weights: f64,
    squared_weights: f64,
}

pub struct Collector<'a, B: TrainingBackend> {
    pass: &'a ForwardPass<'a, B>,
    open: HashMap<HookPoint, Sums<B::Matrix>>,
    /// The inputs of all tokens to the layer's experts, while those run. The experts share their correction.
    layer_input: Option<(Hessian, Option<Correction<B::Matrix>>)>,
    is_text_short: bool,
    pub imatrix: Option<ImatrixCollector<'a, B>>,
    consumer: &'a mut dyn Consumer<B::Matrix>,
}

impl<'a, B: TrainingBackend> Collector<'a, B> {
    pub fn new(pass: &'a ForwardPass<'a, B>, consumer: &'a mut dyn Consumer<B::Matrix>) -> Self {
        let is_too_wide = |id| pass.chunks.tokens.len() < AMPLE_TOKENS_PER_COLUMN * pass.network.site(id).width();
        let is_text_short = pass.network.sites().any(is_too_wide);
        Self { pass, open: HashMap::new(), layer_input: None, is_text_short, imatrix: None, consumer }
    }

    /// How much each token counts, unless all count once.
    fn weights(&self, point: HookPoint, inputs: &SiteInputs<'_, B::Matrix>) -> Result<Option<Vec<f32>>> {
        if let Some(weights) = inputs.weights {
            return Ok(Some(weights.to_vec()));
        }
        let ForwardPass { backend, network, chunks, .. } = *self.pass;
        let attends = network.layer(point.site.layer).iter().any(|block| block.part.sublayer().heads().is_some());
        let makes_keys = point.site.kind == SiteKind::AttentionInput && attends;
        token_weights::for_inputs(backend, inputs.values, chunks.length, makes_keys, self.is_text_short)
    }

    /// Drops what has been added up at a point.
    pub fn discard(&mut self, point: HookPoint) {
        self.open.remove(&point);
    }

    /// Turns an expert's sums into means. The fewer tokens it saw, the more it leans on what its layer saw. Returns the
    /// factor that its own sums end up with.
    fn settle_expert(&self, point: HookPoint, hessian: &mut Hessian, weights: f64, squared_weights: f64) -> f32 {
        let all_tokens = self.pass.chunks.tokens.len() as f32;
        let to_mean = if weights > 0.0 { (f64::from(all_tokens) / weights) as f32 } else { 0.0 };
        hessian.scale(to_mean);
        hessian.effective_tokens = (weights * weights / squared_weights.max(f64::MIN_POSITIVE)) as f32;
        let own_share = match &self.layer_input {
            // A Hessian needs about as many tokens as it has columns before it says more than the layer's does.
            Some((layer, _)) if point.is_share_of_layer() => hessian.blend(layer, layer.values.rows() as f32),
            _ => hessian.blend(&hessian.isotropic(all_tokens), HIDDEN_PRIOR_TOKENS),
        };
        to_mean * own_share
    }
}

impl<B: TrainingBackend> Observer<B::Matrix> for Collector<'_, B> {
    fn observe(&mut self, point: HookPoint, inputs: SiteInputs<'_, B::Matrix>) -> Result<()> {
        let (&ForwardPass { backend, network, chunks, .. }, weights) = (self.pass, self.weights(point, &inputs)?);
        let (width, tokens, scale) =
            (inputs.values.rows(), inputs.values.columns(), (chunks.tokens.len() as f32).recip());
        if let Some(imatrix) = &mut self.imatrix {
            imatrix.observe(point, SiteInputs { error: None, ..inputs })?;
        }
        let sums = self.open.entry(point).or_insert_with(|| Sums::zeros(backend, width));
        sums.tokens += tokens;
        let each = || (0..tokens).map(|token| f64::from(weights.as_ref().map_or(1.0, |weights| weights[token])));
        sums.weights += each().sum::<f64>();
        sums.squared_weights += each().map(|weight| weight * weight).sum::<f64>();

        let roots = weights.map(|weights| Vec::from_iter(weights.into_iter().map(f32::sqrt)));
        let weighted = roots.as_ref().map(|roots| backend.scale(backend.duplicate(inputs.values), roots));
        let values = weighted.as_ref().unwrap_or(inputs.values);
        sums.hessian.add(backend, values.whole(), scale);

        // Correcting a tied output matrix would change the embedding too.
        if let Some(mut error) = inputs.error
            && !network.is_looked_up(point.site)
        {
            if let Some(roots) = &roots {
                error = error.map(|error| backend.scale(error, roots));
            }
            let products = sums.products.get_or_insert_with(|| error.with(backend.zeros(width, error.matrix().rows())));
            let factors = [values.whole(), error.matrix().whole().transposed()];
            backend.add_fast_product(factors, scale, products.matrix_mut(), Place::Row(0));
        }
        Ok(())
    }

    fn finish(&mut self, point: HookPoint) -> Result<()> {
        self.imatrix.iter_mut().try_for_each(|imatrix| imatrix.finish(point))?;
        let (backend, site) = (self.pass.backend, self.pass.network.site(point.site));
        let Sums { hessian, products, tokens, weights, squared_weights } =
            self.open.remove(&point).unwrap_or_else(|| Sums::zeros(backend, site.width()));
        let mut hessian = hessian.finish(backend, tokens as f32)?;
        let scale = point.expert.map_or(1.0, |_| self.settle_expert(point, &mut hessian, weights, squared_weights));
        let own = products.map_or(Ok(None), |products| Correction::new(backend, &hessian, products, scale))?;

        let (consumers, layer_input) = (site.consumers_for(point.expert), self.layer_input.take());
        let correction = match &layer_input {
            Some((_, shared)) if point.is_share_of_layer() => shared.as_ref(),
            _ => own.as_ref(),
        };
        if !consumers.is_empty() {
            self.consumer.consume(&Statistics { point, consumers, hessian: &hessian, correction, tokens })?;
        }
        let feeds_experts = point.expert.is_none() && !site.expert_consumers.is_empty();
        self.layer_input = if feeds_experts { Some((hessian, own)) } else { layer_input };
        Ok(())
    }

    fn quantized(&self) -> Option<Arc<Network>> {
        self.consumer.quantized()
    }

    fn input_block(&self, point: HookPoint) -> Option<usize> {
        self.consumer.input_block(point)
    }

    fn between_layers(&mut self, state: &State<B::Matrix>) -> Result<()> {
        self.layer_input = None;
        self.consumer.between_layers(state)
    }
}

impl<M: Shaped> Sums<M> {
    fn zeros(backend: &impl TrainingBackend<Matrix = M>, width: usize) -> Self {
        Self {
            hessian: Sum::zeros(backend, width, SUM_STRIP),
            products: None,
            tokens: 0,
            weights: 0.0,
            squared_weights: 0.0,
        }
    }
}
