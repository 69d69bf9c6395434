//! `output[token][row] = silu(dot(gate row, input[token])) * dot(up row, input[token])`.

use super::cases::Cases;
use super::data::{Blocks, Data, Inputs};
use super::matvec;
use super::operation::{InModel, Operation};
use super::problem::Problem;
use super::reference::{Expected, Reference};
use super::shape::{Counts, OpShape, Swiglu};
use crate::error::Result;

/// The steepest that silu gets.
const SILU_SLOPE: f64 = 1.1;

impl Operation for Swiglu {
    fn counts(&self) -> Counts {
        Counts { matrices: 2, ..Counts::of_batch(self.tokens) }
    }

    fn with_counts(&self, counts: Counts) -> OpShape {
        Self { tokens: counts.batch }.into()
    }

    /// Each of the two factors brings its own.
    fn error_gain(&self) -> f64 {
        2.0
    }

    fn most_tokens(&self) -> usize {
        matvec::MOST_TOKENS
    }

    fn reference(&self, problem: &Problem, data: &Data) -> Result<Reference> {
        let [gate, up] = [0, 1].map(|matrix| Reference::products(problem, data, self.tokens, |_, _| matrix));
        let (gate, up) = (gate?, up?);
        Ok(Reference { values: gate.values.into_iter().zip(up.values).map(expected).collect(), ..gate })
    }

    fn in_model(&self) -> InModel {
        InModel::GatesWithUps
    }

    fn add_cases(&self, cases: &mut Cases<'_>) {
        // Where compiling is slow, matvec alone has the counts between 1 and 8.
        let between = if cases.reach.turn.is_some() { 0..0 } else { 2..matvec::MOST_TOKENS };
        matvec::add_cases(cases, between);
        cases.add("strong-activations", cases.base, Blocks::Realistic, Inputs::Strong);
    }

    fn bench_shapes(&self, is_slow: bool) -> Vec<(usize, usize)> {
        vec![if is_slow { matvec::SLOW_SHAPE } else { matvec::SHAPES[1] }]
    }
}

/// An error in either sum moves the result by that error times the other factor. The last term, for
/// both at once, matters only where both sums are near zero.
fn expected((gate, up): (Expected, Expected)) -> Expected {
    let silu = gate.want / (1.0 + (-gate.want).exp());
    let size = SILU_SLOPE * gate.size * up.want.abs() + silu.abs() * up.size + gate.size * up.size / 1024.0;
    Expected { want: silu * up.want, size }
}
