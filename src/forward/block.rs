//! How a block's norms, its part and its experts are joined to the residual stream.
//!
//! That is written once, in [`apply`]. An [`Executor`] decides how the text goes through the matrices: as it is, or beside a
//! quantized copy while statistics are taken.

use super::backend::Backend;
use super::parts::{self, Context, Route};
use super::view::Shaped;
use crate::arch::{Block, Experts, Linear, Norm, Part, SiteKind};
use crate::error::Result;

/// The matrices of a block that every token goes through.
pub struct Dense<'a> {
    pre_norm: Option<&'a Norm>,
    part: &'a Part,
    pub output: &'a Linear,
    pub post_norm: Option<&'a Norm>,
    pub scale: f32,
}

/// A block's routed experts.
pub struct Routed<'a> {
    pub experts: &'a Experts,
    /// Where their inputs are.
    pub site: SiteKind,
    router_norm: Option<&'a Norm>,
    pub scale: f32,
}

/// Each list of matrices is the batches of the text.
pub trait Executor<M> {
    /// The inputs of a site are known, but for `norm`. None of its matrices has been multiplied by.
    fn reach_site(&mut self, _site: SiteKind, _norm: Option<&Norm>, _inputs: &[M]) -> Result<()> {
        Ok(())
    }

    /// Adds the outputs of the block's [`Dense`] to `sums`. With no `inputs`, it takes those sums.
    fn add_dense(&mut self, block: &Block, inputs: Option<&[M]>, sums: &mut [M]) -> Result<()>;

    /// Adds the outputs of the block's [`Routed`] to `sums`.
    fn add_routed(&mut self, block: &Block, router_inputs: &[M], inputs: &[M], sums: &mut [M]) -> Result<()>;
}

pub fn apply<B: Backend>(
    backend: &B,
    executor: &mut impl Executor<B::Matrix>,
    block: &Block,
    mut stream: Vec<B::Matrix>,
) -> Result<Vec<B::Matrix>> {
    let norm_each = |norm: &Norm, batches: &[B::Matrix]| -> Result<Vec<_>> {
        batches.iter().map(|batch| backend.norm(norm, batch)).collect()
    };
    if let Some(norm) = &block.stream_norm {
        for batch in &mut stream {
            *batch = backend.norm(norm, batch)?;
        }
    }
    match &block.part {
        Part::Experts(experts) => {
            let norm = block.pre_norm.as_ref().expect("a network that can be run has a norm before experts");
            executor.reach_site(SiteKind::FeedForwardInput, Some(norm), &stream)?;
            let inputs = norm_each(norm, &stream)?;
            if experts.shared.is_some() {
                executor.add_dense(block, Some(&inputs), &mut stream)?;
            }
            executor.add_routed(block, &inputs, &inputs, &mut stream)?;
        }
        Part::DenseAndExperts(both) => {
            executor.reach_site(SiteKind::FeedForwardInput, Some(&both.dense_norm), &stream)?;
            let inputs = norm_each(&both.experts_norm, &stream)?;
            executor.reach_site(SiteKind::ExpertInput, None, &inputs)?;
            let mut sums = Vec::from_iter(stream.iter().map(|batch| backend.zeros(batch.rows(), batch.columns())));
            executor.add_routed(block, &stream, &inputs, &mut sums)?;
            drop(inputs);
            sums = norm_each(&both.experts_post_norm, &sums)?;
            executor.add_dense(block, Some(&stream), &mut sums)?;
            for (sum, batch) in sums.into_iter().zip(&mut stream) {
                backend.add(&backend.normed(block.post_norm.as_ref(), sum)?, block.scale, batch);
            }
        }
        _ => {
            executor.reach_site(block.sites()[0].kind, block.pre_norm.as_ref(), &stream)?;
            executor.add_dense(block, None, &mut stream)?;
        }
    }
    if let Some(scale) = &block.stream_scale {
        let scale = scale.to_vec()?;
        stream = stream.into_iter().map(|batch| backend.scale(batch, &scale)).collect();
    }
    Ok(stream)
}

impl<'a> Dense<'a> {
    /// The block's part must have an output.
    pub fn of(block: &'a Block) -> Self {
        let output = block.part.sublayer().output().expect("only a part with an output is run densely");
        let (pre_norm, post_norm, scale) = match &block.part {
            // The shared expert takes the inputs that were normalised for the others.
            Part::Experts(_) => (None, None, block.scale),
            Part::DenseAndExperts(both) => (Some(&both.dense_norm), Some(&both.dense_post_norm), 1.0),
            _ => (block.pre_norm.as_ref(), block.post_norm.as_ref(), block.scale),
        };
        Self { pre_norm, part: &block.part, output, post_norm, scale }
    }

    /// The inputs of its output matrix.
    pub fn hidden<B: Backend>(
        &self,
        backend: &B,
        inputs: &B::Matrix,
        context: &mut Context<'_, B::Matrix>,
    ) -> Result<B::Matrix> {
        match self.pre_norm {
            Some(norm) => parts::hidden(backend, self.part, &backend.norm(norm, inputs)?, context),
            None => parts::hidden(backend, self.part, inputs, context),
        }
    }

    pub fn add_output<B: Backend>(&self, backend: &B, hidden: &B::Matrix, sums: &mut B::Matrix) -> Result<()> {
        let Some(norm) = self.post_norm else { return backend.add_linear(self.output, hidden, self.scale, sums) };
        backend.add(&backend.norm(norm, &backend.linear(self.output, hidden, 1.0)?)?, self.scale, sums);
        Ok(())
    }
}

impl<'a> Routed<'a> {
    /// The block's part must have experts.
    pub fn of(block: &'a Block) -> Self {
        let experts = block.part.experts().expect("only a part with experts is routed");
        match &block.part {
            Part::DenseAndExperts(both) => {
                Self { experts, site: SiteKind::ExpertInput, router_norm: Some(&both.router_norm), scale: 1.0 }
            }
            _ => Self { experts, site: SiteKind::FeedForwardInput, router_norm: None, scale: block.scale },
        }
    }

    /// For each expert, the tokens that it sees. They count through the batches.
    pub fn routes<B: Backend>(&self, backend: &B, batches: &[B::Matrix]) -> Result<Vec<Route>> {
        let mut logits = Vec::new();
        for batch in batches {
            logits.extend(backend.to_vec(&self.logits(backend, batch)?)?);
        }
        parts::route(&self.experts.router, &logits)
    }

    /// The router's.
    pub fn logits<B: Backend>(&self, backend: &B, batch: &B::Matrix) -> Result<B::Matrix> {
        let normed = self.router_norm.map(|norm| backend.norm(norm, batch)).transpose()?;
        backend.linear(&self.experts.router.logits, normed.as_ref().unwrap_or(batch), 1.0)
    }

    /// The inputs of one expert's down matrix, for some of its tokens.
    pub fn hidden<B: Backend>(
        &self,
        backend: &B,
        expert: usize,
        inputs: &[B::Matrix],
        tokens: &[usize],
    ) -> Result<B::Matrix> {
        parts::mlp(backend, &self.experts.expert(expert), &backend.gather(inputs, tokens))
    }

    /// The tokens and their weights are one of a [`Route`]'s batches.
    pub fn add_output<B: Backend>(
        &self,
        backend: &B,
        expert: usize,
        hidden: &B::Matrix,
        (tokens, weights): (&[usize], &[f32]),
        sums: &mut [B::Matrix],
    ) -> Result<()> {
        backend.scatter_add(&self.outputs(backend, expert, hidden)?, tokens, weights, sums);
        Ok(())
    }

    /// Before the expert's shares.
    pub fn outputs<B: Backend>(&self, backend: &B, expert: usize, hidden: &B::Matrix) -> Result<B::Matrix> {
        backend.linear(&self.experts.stacked.down.matrix(expert), hidden, self.scale)
    }
}
