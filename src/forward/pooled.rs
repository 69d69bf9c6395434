//! Running the head of an embedder or a reranker, and saying how far its outputs are from an original's.

use serde::Serialize;

use super::backend::Backend;
use super::chunks::Chunks;
use super::cpu::dot;
use super::estimate::Estimate;
use super::pass::ForwardPass;
use super::view::Shaped;
use crate::arch::{Head, HeadLayer, Network, Pool, Pooled, Pooling};
use crate::base::monitor::Monitor;
use crate::error::Result;

/// The head's output for each chunk.
pub type Outputs = Vec<Vec<f32>>;

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
pub enum Agreement {
    Embeddings {
        cosine: Estimate,
        cosine_min: f64,
    },
    /// The mean absolute error, and Spearman's correlation.
    Scores {
        score_error: Estimate,
        rank_correlation: f64,
    },
}

/// From the last states, logits for each token or, if the network pools, a column for each chunk.
pub fn outputs<B: Backend>(
    backend: &B,
    network: &Network,
    states: &B::Matrix,
    chunk_length: usize,
) -> Result<B::Matrix> {
    match &network.head {
        Head::Logits(logits) => backend.logits(logits, states),
        Head::Pooling(pooling) => head(backend, pooling, states, chunk_length),
    }
}

fn head<B: Backend>(backend: &B, pooling: &Pooling, states: &B::Matrix, chunk_length: usize) -> Result<B::Matrix> {
    let at = |position| {
        backend
            .gather(std::slice::from_ref(states), &Vec::from_iter((position..states.columns()).step_by(chunk_length)))
    };
    let mut values = match pooling.pool {
        Pool::First => at(0),
        Pool::Last => at(chunk_length - 1),
        Pool::Mean => {
            let mut mean = backend.zeros(states.rows(), states.columns() / chunk_length);
            (0..chunk_length).for_each(|position| backend.add(&at(position), (chunk_length as f32).recip(), &mut mean));
            mean
        }
    };
    for HeadLayer { linear, activation, norm } in &pooling.layers {
        values = backend.activate(*activation, backend.linear(linear, &values, 1.0)?, None);
        values = backend.normed(norm.as_ref(), values)?;
    }
    Ok(values)
}

/// The network must pool.
pub fn run(backend: &impl Backend, network: &Network, chunks: &Chunks, monitor: &dyn Monitor) -> Result<Outputs> {
    let (pooling, mut all) = (network.pooling().expect("only a network that pools is run so"), Vec::new());
    for states in ForwardPass::new(backend, network, chunks, monitor).run()? {
        all.extend(columns(backend, &head(backend, pooling, &states, chunks.length)?)?);
    }
    backend.release_weights();
    Ok(all)
}

pub fn columns<B: Backend>(backend: &B, matrix: &B::Matrix) -> Result<Outputs> {
    Ok(backend.to_vec(matrix)?.chunks(matrix.rows()).map(Vec::from).collect())
}

/// The other way.
pub fn upload<B: Backend>(backend: &B, columns: &Outputs) -> B::Matrix {
    backend.upload(faer::MatRef::from_column_major_slice(&columns.concat(), columns[0].len(), columns.len()))
}

/// The gradient by one of `ours` of its error: one less the cosine, or half the squared difference of the scores.
pub fn error_gradient(pooling: &Pooling, ours: &[f32], theirs: &[f32]) -> Vec<f32> {
    if pooling.is_reranker() {
        return ours.iter().zip(theirs).map(|(ours, theirs)| ours - theirs).collect();
    }
    across(ours, &Vec::from_iter(theirs.iter().map(|value| -value / length(theirs))))
}

/// A gradient whose covariance is the curvature of that error at `outputs`.
pub fn random_gradient(pooling: &Pooling, outputs: &[f32], rng: &mut fastrand::Rng) -> Vec<f32> {
    let signs = Vec::from_iter(outputs.iter().map(|_| if rng.bool() { 1.0 } else { -1.0 }));
    if pooling.is_reranker() { signs } else { across(outputs, &signs) }
}

/// From a gradient by the direction of `vector` to that by the vector.
fn across(vector: &[f32], gradient: &[f32]) -> Vec<f32> {
    let length = length(vector);
    let along = dot(vector, gradient) / (length * length);
    vector.iter().zip(gradient).map(|(value, gradient)| (gradient - along * value) / length).collect()
}

fn length(vector: &[f32]) -> f32 {
    dot(vector, vector).sqrt().max(f32::MIN_POSITIVE.sqrt())
}

impl Agreement {
    pub fn of(pooling: &Pooling, theirs: &Outputs, ours: &Outputs) -> Self {
        // Each chunk is a sample of its own.
        let mean = |values: &[f64]| Estimate::of_mean(&Vec::from_iter(values.iter().map(|&value| vec![value])));
        if !pooling.is_reranker() {
            let cosines =
                Vec::from_iter(theirs.iter().zip(ours).map(|(theirs, ours)| cosine(&widened(theirs), &widened(ours))));
            let cosine_min = cosines.iter().copied().min_by(f64::total_cmp).unwrap_or(f64::NAN);
            return Self::Embeddings { cosine: mean(&cosines), cosine_min };
        }
        let score = |outputs: &Vec<f32>| match pooling.product {
            Pooled::Probabilities => {
                outputs.iter().map(|other| f64::from(other - outputs[0]).exp()).sum::<f64>().recip()
            }
            _ => outputs[0].into(),
        };
        let [theirs, ours] = [theirs, ours].map(|all| Vec::from_iter(all.iter().map(score)));
        let errors = Vec::from_iter(theirs.iter().zip(&ours).map(|(theirs, ours)| (theirs - ours).abs()));
        Self::Scores {
            score_error: mean(&errors),
            rank_correlation: cosine(&centred_ranks(&theirs), &centred_ranks(&ours)),
        }
    }

    /// It is 0 for the original itself.
    pub fn error(&self) -> Estimate {
        match *self {
            Self::Embeddings { cosine, .. } => Estimate { mean: 1.0 - cosine.mean, ..cosine },
            Self::Scores { score_error, .. } => score_error,
        }
    }

    pub fn error_name(&self) -> &'static str {
        if matches!(self, Self::Embeddings { .. }) { "1 - cosine" } else { "score error" }
    }
}

fn widened(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

fn cosine(one: &[f64], other: &[f64]) -> f64 {
    let dot = |one: &[f64], other: &[f64]| one.iter().zip(other).map(|(one, other)| one * other).sum::<f64>();
    dot(one, other) / (dot(one, one) * dot(other, other)).sqrt()
}

/// Less their mean. Values that tie share the mean of their ranks.
fn centred_ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank =
        |value: &f64| sorted.partition_point(|other| other < value) + sorted.partition_point(|other| other <= value);
    values.iter().map(|value| (rank(value) as f64 - values.len() as f64) / 2.0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As `scipy.stats.spearmanr([1, 2, 3, 4, 5], [5, 6, 7, 8, 7])` gives.
    #[test]
    fn ranks_that_tie_are_shared() {
        let [one, other] = [[1.0, 2.0, 3.0, 4.0, 5.0], [5.0, 6.0, 7.0, 8.0, 7.0]].map(|values| centred_ranks(&values));
        assert!((cosine(&one, &other) - 0.820_782_681_668_123_3).abs() < 1e-12);
    }
}
