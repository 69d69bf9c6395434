//! What the first layer's attention gives for a text's first token. It takes one sublayer and no text, so every run can
//! afford it.
//!
//! A third of that is the same for all tokens in Granite 3.1, so an error that it meets shifts every first token alike.
//! That error alone decides how many of them lose their attention sinks.

use super::importance::Columns;
use crate::arch::SiteKind;
use crate::error::Result;
use crate::forward::cpu::{Activations, Cpu};
use crate::forward::sinks::first_tokens;
use crate::forward::{ForwardPass, Observer, Seen, Tap, runnable};
use crate::model::Model;

const TOKENS: usize = 64;

/// For each column of the matrix that takes them. They are the same on every CPU and thread count.
pub struct FirstInputs {
    pub matrix: Vec<u8>,
    pub means: Columns,
    pub squares: Columns,
}

#[derive(Default)]
struct Moments {
    means: Vec<f32>,
    squares: Vec<f32>,
}

impl FirstInputs {
    /// None for a model that cannot be run. A damaged tensor is reported when it is written.
    pub fn of(model: &Model) -> Option<Self> {
        let (network, mut moments) = (runnable(model).ok()?, Moments::default());
        let tokens = first_tokens(model.metadata(), network.vocabulary, TOKENS);
        ForwardPass::new(&Cpu::reproducible(), &network, &tokens, &()).observe_first_mixer(&mut moments).ok()?;
        let matrix = &network.layers[0].mixer.output().weight;
        moments.squares.iter().sum::<f32>().is_normal().then(|| Self {
            matrix: matrix.name.clone(),
            means: Columns::estimated(matrix, moments.means),
            squares: Columns::estimated(matrix, moments.squares),
        })
    }
}

impl Observer<Activations> for Moments {
    fn observe(&mut self, tap: Tap, Seen { values, .. }: Seen<'_, Activations>) -> Result<()> {
        if tap.site.kind == SiteKind::AttentionOutput {
            let mean_of = |of: fn(f32) -> f32| {
                let sum = |column: usize| (0..values.tokens).map(|token| of(values.token(token)[column])).sum::<f32>();
                (0..values.width).map(|column| sum(column) / values.tokens as f32).collect()
            };
            (self.means, self.squares) = (mean_of(|value| value), mean_of(|value| value * value));
        }
        Ok(())
    }
}
