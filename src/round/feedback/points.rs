//! Feedback for the formats that round a run of weights at once (block LDLQ, as in QuIP# by Tseng and others).
//!
//! A run aims at the values that would make all of its own terms of the loss zero. Its search weighs each column by the
//! diagonal of those terms' Hessian, and leaves out the cross terms.

use super::panel::{Panel, Rounder};
use crate::calibrate::STRIP;
use crate::format::codebook::{RUN, Scheme};

struct Points {
    scheme: &'static Scheme,
    blocks: Vec<u8>,
    /// A run's targets, and then its points.
    values: Vec<f32>,
}

pub fn start(scheme: &'static Scheme, blocks: &[u8], rows: usize) -> Box<dyn Rounder> {
    Box::new(Points { scheme, blocks: blocks.to_vec(), values: vec![0.0; RUN * rows] })
}

impl Rounder for Points {
    fn run(&self) -> usize {
        RUN
    }

    fn round(&mut self, panel: &mut Panel<'_>, first: usize) {
        let (Self { scheme, blocks, values }, factor, rows) = (self, panel.factor, panel.losses.len());
        let (coefficient, pivots) =
            (|i: usize, j: usize| factor.coefficient(first + i, first + j), &factor.pivots[first..]);
        for j in (0..RUN).rev() {
            let (own, later) = values[j * rows..].split_at_mut(rows);
            own.copy_from_slice(panel.compensation.column(first % STRIP + j));
            (j + 1..).zip(later.chunks(rows)).for_each(|(i, later)| add(own, -coefficient(i, j), later));
        }
        values.chunks_mut(rows).zip(first..).for_each(|(offsets, j)| add(offsets, 1.0, panel.errors.column(j)));
        let costs = std::array::from_fn(|i| factor.cost_in_run(first + i));
        scheme.recode(blocks, factor.order[first], &costs, values);

        for (j, values) in values.chunks(rows).enumerate().rev() {
            add(panel.errors.column_mut(first + j), -1.0, values);
            let term = panel.compensation.column_mut(first % STRIP + j);
            (j..RUN).for_each(|i| add(term, coefficient(i, j), panel.errors.column(first + i)));
            panel.losses.iter_mut().zip(term).for_each(|(loss, term)| *loss += pivots[j] * term.powi(2));
        }
    }

    fn finish(self: Box<Self>) -> Vec<u8> {
        self.blocks
    }
}

fn add(sums: &mut [f32], factor: f32, values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}
