//! Encoding rows with what calibration found out about their inputs.

use super::feedback::Feedback;
use crate::format::lattice::Lattice;
use crate::format::{CodecError, Effort, Encoded, Format};

pub struct Guide<'a> {
    lattice: &'a Lattice,
    feedback: Option<&'a Feedback>,
    /// Ways to fit the scales. Feedback moves weights away from where a search saw them, so only
    /// rounding shows which is best, and each row keeps its own.
    fits: Vec<(Effort, Option<Vec<f32>>)>,
}

impl<'a> Guide<'a> {
    pub fn new(
        lattice: &'a Lattice,
        importance: Option<&[f32]>,
        feedback: Option<&'a Feedback>,
        effort: Effort,
        is_rotated: bool,
    ) -> Self {
        let mut fits = vec![(effort, importance.map(<[f32]>::to_vec))];
        if let Some((squares, feedback)) = importance.zip(feedback).filter(|_| effort != Effort::Fast && !is_rotated) {
            let between = squares.iter().zip(feedback.costs()).map(|(square, cost)| square.sqrt() * cost.sqrt());
            fits.extend([(effort, Some(between.collect())), (Effort::Fast, Some(squares.to_vec()))]);
        }
        Self { lattice, feedback, fits }
    }

    /// Encodes whole rows.
    pub fn encode(&self, format: &'static Format, weights: &[f32], blocks: &mut [u8]) -> Result<Encoded, CodecError> {
        let attempt = |(effort, importance): &(Effort, Option<Vec<f32>>), blocks: &mut [u8]| {
            let encoded = format.encode(weights, importance.as_deref(), *effort, blocks)?;
            Ok((
                encoded,
                self.feedback.map_or(Ok(Vec::new()), |feedback| feedback.recode(self.lattice, weights, blocks))?,
            ))
        };
        let (encoded, mut least) = attempt(&self.fits[0], blocks)?;
        let mut others = vec![0; blocks.len()];
        for fit in &self.fits[1..] {
            let (_, losses) = attempt(fit, &mut others)?;
            let row_bytes = blocks.len() / losses.len();
            for (row, loss) in losses.into_iter().enumerate() {
                if loss < least[row] {
                    least[row] = loss;
                    blocks[row * row_bytes..][..row_bytes].copy_from_slice(&others[row * row_bytes..][..row_bytes]);
                }
            }
        }
        Ok(encoded)
    }
}
