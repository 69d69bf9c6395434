//! A test case: a problem, and where its weights and inputs come from.

use std::ops::Range;

use fastrand::Rng;

use super::data::{self, Blocks, Data, Inputs};
use crate::format::Format;
use crate::gpu::{Activations, Kernel, Op, Problem, Weights};
use crate::model::{Model, ModelError, Tensor};

pub struct Case<'a> {
    /// Unique among the cases of one op, format and kind of activations.
    pub name: String,
    pub problem: Problem,
    pub source: Source<'a>,
    pub inputs: Inputs,
    pub seed: u64,
}

#[derive(Default)]
pub struct Cases<'a> {
    pub cases: Vec<Case<'a>>,
    /// Those whose shape the kernel does not support, by name. A pass must not be taken to cover them.
    pub left_out: Vec<String>,
}

pub enum Source<'a> {
    Generated(Blocks),
    /// The same rows of a tensor for each matrix.
    Tensors(&'a Model, Vec<&'a Tensor>, Range<usize>),
}

impl Case<'_> {
    pub fn id(&self) -> String {
        format!("{}, case {}", self.problem.label(), self.name)
    }

    /// Depends on the seed and the case's name alone, so that one case can be run again by itself.
    pub fn data(&self) -> Result<Data, ModelError> {
        let fnv1a = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        let rng = &mut Rng::with_seed(self.id().bytes().fold(self.seed ^ 0xcbf2_9ce4_8422_2325, fnv1a));
        let weights = match &self.source {
            Source::Generated(blocks) => data::weights(rng, &self.problem, *blocks),
            Source::Tensors(model, tensors, rows) => {
                let row_bytes = self.problem.row_bytes();
                let read = |tensor: &&Tensor| {
                    let mut blocks = vec![0; rows.len() * row_bytes];
                    model.read(tensor, (rows.start * row_bytes) as u64, &mut blocks).map(|()| blocks)
                };
                Weights { matrices: tensors.iter().map(read).collect::<Result<_, _>>()?, distinct_rows: rows.len() }
            }
        };
        Ok(data::with_inputs(rng, &self.problem, weights, self.inputs))
    }
}

/// What the user asked for. An empty list selects everything.
#[derive(Clone, Default)]
pub struct Selection {
    pub formats: Vec<&'static Format>,
    pub ops: Vec<Op>,
    pub activations: Vec<Activations>,
}

impl Selection {
    /// The selected combinations that a kernel implements, in the order of the registry.
    pub fn within(&self, kernel: &dyn Kernel) -> Vec<(&'static Format, Op, Activations)> {
        fn selected<T: PartialEq>(all: impl IntoIterator<Item = T>, wanted: &[T]) -> impl Iterator<Item = T> {
            all.into_iter().filter(move |item| wanted.is_empty() || wanted.contains(item))
        }
        let mut combinations = Vec::new();
        for format in selected(Format::all(), &self.formats) {
            for op in selected(Op::ALL, &self.ops) {
                let implemented =
                    selected(Activations::ALL, &self.activations).filter(|&kind| kernel.implements(op, format, kind));
                combinations.extend(implemented.map(|kind| (format, op, kind)));
            }
        }
        combinations
    }
}
