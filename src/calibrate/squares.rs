//! Measuring an importance matrix: each input's mean square, with every token counting alike.

use std::collections::{BTreeMap, HashMap};

use crate::error::Result;
use crate::forward::{Backend, ForwardPass, Observer, Seen, Shaped, Tap};
use crate::model::imatrix::{MeasuredEntry, MeasuredImatrix};

pub struct Squares<'a, B> {
    pass: &'a ForwardPass<'a, B>,
    /// Sums over tokens, and how many there were.
    open: HashMap<Tap, (Vec<f64>, usize)>,
    entries: BTreeMap<String, MeasuredEntry>,
}

pub fn measure<B: Backend>(pass: &ForwardPass<'_, B>) -> Result<MeasuredImatrix> {
    let mut squares = Squares::new(pass);
    pass.observe(pass.start(1)?, &mut squares)?;
    Ok(squares.into_imatrix())
}

impl<'a, B> Squares<'a, B> {
    pub fn new(pass: &'a ForwardPass<'a, B>) -> Self {
        Self { pass, open: HashMap::new(), entries: BTreeMap::new() }
    }

    pub fn into_imatrix(mut self) -> MeasuredImatrix {
        self.entries.retain(|_, entry| entry.mean_squares.iter().all(|square| square.is_finite()));
        MeasuredImatrix {
            entries: self.entries,
            chunks: self.pass.chunks.count(),
            chunk_tokens: self.pass.chunks.length,
        }
    }
}

impl<B: Backend> Observer<B::Matrix> for Squares<'_, B> {
    fn observe(&mut self, tap: Tap, Seen { values, .. }: Seen<'_, B::Matrix>) -> Result<()> {
        let (sums, tokens) = self.open.entry(tap).or_insert_with(|| (vec![0.0; values.rows()], 0));
        let squares = self.pass.backend.squares(values.whole().transposed())?;
        sums.iter_mut().zip(squares).for_each(|(sum, square)| *sum += f64::from(square));
        *tokens += values.columns();
        Ok(())
    }

    fn finish(&mut self, tap: Tap) -> Result<()> {
        let site = self.pass.network.site(tap.site);
        let (sums, tokens) = self.open.remove(&tap).unwrap_or_else(|| (vec![0.0; site.width()], 0));
        for matrix in site.consumers_for(tap.expert) {
            let entry = self.entries.entry(matrix.name()).or_default();
            entry.mean_squares.extend(sums.iter().map(|sum| (sum / tokens.max(1) as f64) as f32));
            entry.tokens.push(tokens);
        }
        Ok(())
    }
}
