//! What the first layer's attention gives for a text's first token. It takes one sublayer and no text, so every run can
//! afford it.
//!
//! A third of that is the same for all tokens in Granite 3.1, so an error that it meets shifts every first token alike.
//! That error alone decides how many of them lose their attention sinks.

use std::sync::Arc;

use crate::forward::block::Dense;
use crate::forward::cpu::Cpu;
use crate::forward::sinks::first_tokens;
use crate::forward::{ForwardPass, runnable};
use crate::model::Model;
use crate::model::importance::{Columns, Origin};

const TOKENS: usize = 64;

/// For each column of the matrix that takes them. They are the same on every CPU and thread count.
pub struct FirstInputs {
    pub matrix: Vec<u8>,
    pub means: Vec<f32>,
    pub squares: Arc<Columns>,
    /// How cheaply a change in the column moves the mean output: most where the input varies least about its mean.
    pub leverage: Vec<f32>,
}

impl FirstInputs {
    /// None for a model that cannot be run, or that pools. A damaged tensor is reported when it is written.
    pub fn of(model: &Model) -> Option<Self> {
        let (cpu, network) =
            (&Cpu::reproducible(), &runnable(model).ok().filter(|network| network.pooling().is_none())?);
        let (block, tokens) = (&network.blocks[0], first_tokens(model.metadata(), network.vocabulary, TOKENS));
        let matrix = block.part.sublayer().output()?.weight.name.clone();
        let pass = ForwardPass::new(cpu, network, &tokens, &());
        let mut state = pass.start().ok()?;
        let context = &mut pass.context(block, 0, &mut state.caches[0]);
        let inputs = Dense::of(block).hidden(cpu, &state.stream[0], context).ok()?;

        let mean_of = |of: fn(f32) -> f32| -> Vec<f32> {
            let sum = |column: usize| (0..inputs.tokens).map(|token| of(inputs.token(token)[column])).sum::<f32>();
            (0..inputs.width).map(|column| sum(column) / inputs.tokens as f32).collect()
        };
        let (means, squares) = (mean_of(|value| value), mean_of(|value| value * value));
        if !squares.iter().sum::<f32>().is_normal() {
            return None;
        }
        let floor = squares.iter().sum::<f32>() / squares.len() as f32;
        let leverage = means.iter().zip(&squares).map(|(mean, square)| mean / (square + floor)).collect();
        Some(Self { matrix, means, leverage, squares: Arc::new(Columns::new(squares, Origin::Estimated)) })
    }
}
