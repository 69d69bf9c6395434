//! Which tokens go to which expert.

use super::cpu::softmax;
use crate::arch::Experts;

/// The tokens that one expert sees, in order.
#[derive(Clone, Default)]
pub struct Route {
    pub tokens: Vec<usize>,
    /// The expert's share in each token's output.
    pub weights: Vec<f32>,
}

/// `scores` are the router's, a token after another. Returns a route for each expert.
pub fn route(experts: &Experts, scores: &[f32]) -> Vec<Route> {
    let mut routes = vec![Route::default(); experts.count];
    for (token, scores) in scores.chunks(experts.count).enumerate() {
        let mut chosen: Vec<_> = (0..experts.count).collect();
        chosen.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let mut weights: Vec<_> = chosen[..experts.used].iter().map(|&expert| scores[expert]).collect();
        softmax(&mut weights);
        for (expert, weight) in chosen.into_iter().zip(weights) {
            routes[expert].tokens.push(token);
            routes[expert].weights.push(weight);
        }
    }
    routes
}
