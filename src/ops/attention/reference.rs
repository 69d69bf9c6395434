//! Attention in f64.

use crate::error::Result;
use crate::ops::data::Data;
use crate::ops::operation::Operation;
use crate::ops::problem::Problem;
use crate::ops::reference::{Expected, Reference, dot, largest, norm};
use crate::ops::shape::Attention;

/// One key head. Its rows repeat for as many keys as a mask has.
struct Head<'a> {
    keys: &'a [f32],
    values: &'a [f32],
    key_norms: Vec<f64>,
    largest_values: Vec<f64>,
}

pub fn of(shape: &Attention, problem: &Problem, data: &Data) -> Result<Reference> {
    let keys = data.weights.decode(problem, 0..shape.key_heads)?;
    let values = data.weights.decode(problem, shape.key_heads..2 * shape.key_heads)?;
    let head = |index: usize| {
        let [keys, values] =
            [&keys, &values].map(|all| &all[index * all.len() / shape.key_heads..][..all.len() / shape.key_heads]);
        let key_norms = keys.chunks(problem.cols).map(norm).collect();
        Head { key_norms, largest_values: values.chunks(problem.value_cols()).map(largest).collect(), keys, values }
    };
    let (heads, mut values) = (Vec::from_iter((0..shape.key_heads).map(head)), Vec::new());
    for set in &data.sets {
        for (token, queries) in set.floats.chunks(shape.heads * problem.cols).enumerate() {
            let mask = match set.mask.chunks(problem.rows).nth(token) {
                Some(line) => line.iter().map(|value| value.to_f64()).collect(),
                None => vec![0.0; set.indices[token] as usize],
            };
            for (index, query) in queries.chunks(problem.cols).enumerate() {
                let sink = set.sinks.get(index).map_or(f64::NEG_INFINITY, |&sink| sink.into());
                values.extend(heads[shape.matrix_of(&[], index)].attend(query, &mask, sink, shape.softcap as f64));
            }
        }
    }
    Ok(Reference { distinct_lines: shape.input_vectors(), distinct_width: problem.value_cols(), values })
}

impl Head<'_> {
    /// An error `e` in the scores changes a weight by a factor of up to `1 + 2e`, so the size of a result is that of the
    /// values, times one and twice that of a score.
    fn attend(&self, query: &[f32], mask: &[f64], sink: f64, softcap: f64) -> Vec<Expected> {
        let (scale, width) = ((query.len() as f64).sqrt().recip(), self.values.len() / self.key_norms.len());
        let capped = |score: f64| if softcap > 0.0 { softcap * (score / softcap).tanh() } else { score };
        let scores =
            Vec::from_iter(self.keys.chunks(query.len()).take(mask.len()).map(|key| capped(scale * dot(key, query))));
        let masked = || mask.iter().zip(scores.iter().cycle()).map(|(mask, score)| score + mask);
        let top = masked().fold(sink, f64::max);
        if top == f64::NEG_INFINITY {
            return vec![Expected { want: 0.0, size: 0.0 }; width];
        }
        let mut weights = vec![0.0; scores.len()];
        for (key, score) in masked().enumerate() {
            weights[key % scores.len()] += (score - top).exp();
        }

        let has_one_score = mask.len() == 1 && sink == f64::NEG_INFINITY;
        let (mut sums, mut size, query_norm) = (vec![0.0; width], 0.0, scale * norm(query));
        for (key, (weight, value)) in weights.iter().zip(self.values.chunks(width)).enumerate() {
            sums.iter_mut().zip(value).for_each(|(sum, &value)| *sum += weight * f64::from(value));
            let score_size = if has_one_score { 0.0 } else { query_norm * self.key_norms[key] };
            size += weight * self.largest_values[key] * (1.0 + 2.0 * score_size);
        }
        let total = weights.iter().sum::<f64>() + (sink - top).exp();
        sums.into_iter().map(|sum| Expected { want: sum / total, size: size / total }).collect()
    }
}
