//! Each input's sum of squares, with every token counting alike, and the importance matrix that comes of those.

use std::collections::HashMap;

use super::observer::{HookPoint, Observer, SiteInputs};
use crate::error::Result;
use crate::forward::{ForwardPass, Shaped, TrainingBackend};
use crate::model::imatrix::Imatrix;
use crate::model::importance::{Columns, Importance, Origin};

/// For each point that is not finished, the sums and how many tokens they are over.
#[derive(Default)]
pub struct SquareSums(HashMap<HookPoint, (Vec<f64>, usize)>);

impl SquareSums {
    pub fn add<B: TrainingBackend>(&mut self, backend: &B, point: HookPoint, values: &B::Matrix) -> Result<()> {
        let (sums, tokens) = self.0.entry(point).or_insert_with(|| (vec![0.0; values.rows()], 0));
        let squares = backend.squares(values.whole().transposed())?;
        sums.iter_mut().zip(squares).for_each(|(sum, square)| *sum += f64::from(square));
        *tokens += values.columns();
        Ok(())
    }

    /// None if no token came.
    pub fn take(&mut self, point: HookPoint) -> Option<(Vec<f64>, usize)> {
        self.0.remove(&point)
    }
}

pub struct ImatrixCollector<'a, B> {
    pass: &'a ForwardPass<'a, B>,
    sums: SquareSums,
    importance: Importance,
}

impl<'a, B> ImatrixCollector<'a, B> {
    pub fn new(pass: &'a ForwardPass<'a, B>) -> Self {
        Self { pass, sums: SquareSums::default(), importance: Importance::default() }
    }

    pub fn into_imatrix(self) -> Imatrix {
        let Self { pass: ForwardPass { chunks, .. }, mut importance, .. } = self;
        importance.retain(|_, columns| columns.values.iter().all(|square| square.is_finite()));
        Imatrix { importance, dataset: None, chunks: chunks.count() as u32, chunk_tokens: chunks.length as u32 }
    }
}

impl<B: TrainingBackend> Observer<B::Matrix> for ImatrixCollector<'_, B> {
    fn observe(&mut self, point: HookPoint, inputs: SiteInputs<'_, B::Matrix>) -> Result<()> {
        self.sums.add(self.pass.backend, point, inputs.values)
    }

    fn finish(&mut self, point: HookPoint) -> Result<()> {
        let site = self.pass.network.site(point.site);
        let (sums, tokens) = self.sums.take(point).unwrap_or_else(|| (vec![0.0; site.width()], 0));
        for matrix in site.consumers_for(point.expert) {
            let entry = self.importance.entry(matrix.name(), || Columns::new(Vec::new(), Origin::Measured));
            entry.values.extend(sums.iter().map(|sum| (sum / tokens.max(1) as f64) as f32));
            entry.tokens.push(tokens as f32);
        }
        Ok(())
    }
}
