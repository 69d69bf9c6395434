//! Which tokens go to which expert.

use crate::arch::{Groups, Router, Score};
use crate::error::Result;
use crate::forward::cpu::{adjoints, dot, sigmoid, softmax};
use crate::model::Tensor;

/// The tokens that one expert sees, in order.
#[derive(Clone, Default)]
pub struct Route {
    pub tokens: Vec<usize>,
    /// The expert's share in each token's output.
    pub weights: Vec<f32>,
}

impl Route {
    /// Its tokens and their weights, so many at a time.
    pub fn batches(&self, tokens: usize) -> impl Iterator<Item = (&[usize], &[f32])> {
        self.tokens.chunks(tokens).zip(self.weights.chunks(tokens))
    }
}

/// `logits` are the router's, a token after another. Returns a route for each expert.
pub fn route(router: &Router, logits: &[f32]) -> Result<Vec<Route>> {
    let count = router.logits.outputs();
    let biases = router.bias.as_ref().map_or(Ok(vec![0.0; count]), Tensor::to_vec)?;
    let mut routes = vec![Route::default(); count];
    for (token, logits) in logits.chunks(count).enumerate() {
        let scores = scores(router, logits);
        let mut ranking: Vec<_> = scores.iter().zip(&biases).map(|(score, bias)| score + bias).collect();
        if let Some(groups) = router.groups {
            keep_best_groups(groups, &mut ranking);
        }
        let chosen = best(&ranking, router.used);
        let mut weights: Vec<_> = chosen.iter().map(|&expert| scores[expert]).collect();
        if router.renormalises {
            let total = weights.iter().sum::<f32>().max(f32::MIN_POSITIVE);
            weights.iter_mut().for_each(|weight| *weight /= total);
        }
        for (expert, weight) in chosen.into_iter().zip(weights) {
            routes[expert].tokens.push(token);
            routes[expert].weights.push(weight * router.scale);
        }
    }
    Ok(routes)
}

/// For one token: from the gradient by its experts' shares to that by the router's logits. Which are chosen has no gradient.
pub fn route_adjoint(router: &Router, logits: &[f32], shares: &[f32], gradient: &mut [f32]) {
    let (scores, mut factor, mut mean) = (scores(router, logits), router.scale, 0.0);
    if router.renormalises {
        factor /= scores.iter().zip(shares).filter(|(_, share)| **share != 0.0).map(|(score, _)| score).sum::<f32>();
        mean = dot(gradient, shares) / router.scale;
    }
    for (gradient, &share) in gradient.iter_mut().zip(shares) {
        *gradient = if share == 0.0 { 0.0 } else { factor * (*gradient - mean) };
    }
    match router.score {
        Score::Softmax => adjoints::softmax(&scores, gradient),
        Score::Sigmoid => {
            gradient.iter_mut().zip(scores).for_each(|(gradient, score)| *gradient *= score * (1.0 - score))
        }
    }
}

fn scores(router: &Router, logits: &[f32]) -> Vec<f32> {
    let mut scores = logits.to_vec();
    match router.score {
        Score::Softmax => softmax(&mut scores, None),
        Score::Sigmoid => scores.iter_mut().for_each(|score| *score = sigmoid(*score)),
    }
    scores
}

fn keep_best_groups(groups: Groups, ranking: &mut [f32]) {
    let each = ranking.len() / groups.count;
    let best_two = |group: &[f32]| best(group, 2).into_iter().map(|expert| group[expert]).sum();
    let kept = best(&ranking.chunks(each).map(best_two).collect::<Vec<f32>>(), groups.used);
    for (_, group) in ranking.chunks_mut(each).enumerate().filter(|(index, _)| !kept.contains(index)) {
        group.fill(f32::NEG_INFINITY);
    }
}

/// The places of the highest scores. Ties go to the first.
fn best(scores: &[f32], count: usize) -> Vec<usize> {
    let mut places: Vec<_> = (0..scores.len()).collect();
    let order = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
    if count < places.len() {
        places.select_nth_unstable_by(count, order);
    }
    places.truncate(count);
    places.sort_unstable_by(order);
    places
}
