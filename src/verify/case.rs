//! A test case: a problem, and where its weights and inputs come from.

use std::sync::Arc;

use fastrand::Rng;

use crate::error::Result;
use crate::format::Format;
use crate::model::{Model, Tensor};
use crate::ops::data::{self, Blocks, Data, Inputs, Weights};
use crate::ops::{InputPrecision, Op, Problem};
use crate::runner::Runner;

pub struct Case<'a> {
    pub runner: &'a dyn Runner,
    /// Unique among the cases of one op, format and kind of activations.
    pub name: String,
    pub problem: Problem,
    pub source: Source<'a>,
    pub inputs: Inputs,
    pub seed: u64,
    /// Whether it has been made smaller, to fit what the kernel supports.
    pub is_cut: bool,
}

/// A case that was not run. A pass must not be taken to cover it.
pub struct Skipped {
    pub kernel: String,
    pub name: String,
    pub problem: Problem,
    pub reason: String,
    /// Whether the kernel's author has asked for that.
    pub is_declared: bool,
}

#[derive(Default)]
pub struct Cases<'a> {
    pub cases: Vec<Case<'a>>,
    pub skipped: Vec<Skipped>,
    /// Whether the selection leaves out cases that are expected to fail, so that the rest of them may well pass.
    pub omits_expected_failures: bool,
}

#[derive(Clone)]
pub enum Source<'a> {
    Generated(Blocks),
    /// For each matrix, a tensor and the row of it to start at.
    Tensors(&'a Model, Vec<(&'a Tensor, usize)>),
}

impl Skipped {
    pub const UNSUPPORTED_SHAPE: &'static str = "the kernel does not support its shape";

    pub fn new(runner: &dyn Runner, name: &str, problem: &Problem, reason: &str) -> Self {
        Self {
            kernel: runner.about().name.clone(),
            name: name.into(),
            problem: *problem,
            reason: reason.into(),
            is_declared: false,
        }
    }

    pub fn id(&self) -> String {
        id(&self.problem, &self.name)
    }
}

fn id(problem: &Problem, name: &str) -> String {
    format!("{}, case {name}", problem.label())
}

impl Case<'_> {
    pub fn id(&self) -> String {
        id(&self.problem, &self.name)
    }

    /// Depends on the seed and the case's name alone, so that one case can be run again by itself.
    pub fn data(&self) -> Result<Data> {
        let fnv1a = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        let rng = &mut Rng::with_seed(self.id().bytes().fold(self.seed ^ 0xcbf2_9ce4_8422_2325, fnv1a));
        let weights = match &self.source {
            Source::Generated(blocks) => data::weights(rng, &self.problem, *blocks)?,
            Source::Tensors(model, starts) => {
                let (distinct_rows, row_bytes) = (self.problem.rows, self.problem.row_bytes());
                let read = |&(tensor, first): &(&Tensor, usize)| {
                    let mut blocks = vec![0; distinct_rows * row_bytes];
                    model.read(tensor, (first * row_bytes) as u64, &mut blocks).map(|()| blocks)
                };
                Arc::new(Weights { matrices: starts.iter().map(read).collect::<Result<_, _>>()?, distinct_rows })
            }
        };
        data::with_inputs(rng, &self.problem, weights, self.inputs)
    }
}

/// What the user asked for. An empty list selects everything.
#[derive(Clone, Default)]
pub struct Selection {
    pub formats: Vec<&'static Format>,
    pub ops: Vec<Op>,
    pub activations: Vec<InputPrecision>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.formats.is_empty() && self.ops.is_empty() && self.activations.is_empty()
    }

    /// The selected combinations that a kernel implements, in the order of the registry.
    pub fn within(&self, runner: &dyn Runner) -> Vec<(&'static Format, Op, InputPrecision)> {
        fn selected<T: PartialEq>(all: impl IntoIterator<Item = T>, wanted: &[T]) -> impl Iterator<Item = T> {
            all.into_iter().filter(move |item| wanted.is_empty() || wanted.contains(item))
        }
        let mut combinations = Vec::new();
        for format in selected(Format::all(), &self.formats) {
            for op in selected(Op::ALL, &self.ops) {
                let implemented = selected(InputPrecision::ALL, &self.activations)
                    .filter(|&kind| op.operation().is_defined_for(format) && runner.implements(op, format, kind));
                combinations.extend(implemented.map(|kind| (format, op, kind)));
            }
        }
        combinations
    }
}
