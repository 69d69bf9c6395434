//! Sharing spare bytes among tensors: each starts at its smallest type, and the step up that saves the most divergence for
//! its bytes is taken until none fits.

use std::collections::BinaryHeap;

use crate::format::Format;

/// A type that a tensor may have.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub format: &'static Format,
    pub bytes: u64,
    /// The KL divergence that it is expected to cause.
    pub predicted_kld: f64,
}

/// Each tensor's candidates are in rising order of bytes. Returns the index of the one that it gets, when there are
/// `spare` bytes beyond the smallest of them all.
pub fn allocate(tensors: &[Vec<Candidate>], mut spare: u64) -> Vec<usize> {
    let mut chosen = vec![0; tensors.len()];
    let step =
        |tensor: usize, from, spare| best_step(&tensors[tensor], from, spare).map(|(saving, to)| (saving, tensor, to));
    let mut steps: BinaryHeap<_> = (0..tensors.len()).filter_map(|tensor| step(tensor, 0, spare)).collect();
    while let Some((_, tensor, to)) = steps.pop() {
        let candidates = &tensors[tensor];
        if let Some(left) = spare.checked_sub(candidates[to].bytes - candidates[chosen[tensor]].bytes) {
            (chosen[tensor], spare) = (to, left);
        }
        steps.extend(step(tensor, chosen[tensor], spare));
    }
    chosen
}

/// The step up from `from` that fits and saves the most for its bytes: that saving, and where it leads.
fn best_step(candidates: &[Candidate], from: usize, spare: u64) -> Option<(u64, usize)> {
    let now = candidates[from];
    let steps = candidates.iter().enumerate().skip(from + 1);
    let steps = steps.filter(|(_, next)| next.predicted_kld < now.predicted_kld && next.bytes - now.bytes <= spare);
    // Positive floats order as their bits do.
    steps
        .map(|(to, next)| (((now.predicted_kld - next.predicted_kld) / (next.bytes - now.bytes) as f64).to_bits(), to))
        .max()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::registry::Q4_0;

    fn candidates(pairs: &[(u64, f64)]) -> Vec<Candidate> {
        pairs.iter().map(|&(bytes, predicted_kld)| Candidate { format: &Q4_0, bytes, predicted_kld }).collect()
    }

    #[test]
    fn a_poor_step_is_jumped_over_and_a_useless_one_is_never_taken() {
        let tensors = [candidates(&[(0, 9.0), (5, 8.9), (10, 1.0)]), candidates(&[(0, 4.0), (5, 3.0), (6, 3.0)])];
        assert_eq!([4, 5, 10, 15, 99].map(|spare| allocate(&tensors, spare)), [[0, 0], [0, 1], [2, 0], [2, 1], [2, 1]]);
    }

    /// The known bound for a greedy knapsack: it misses the best by at most what one tensor can save.
    #[test]
    fn it_stays_within_the_bytes_and_near_an_exhaustive_search() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let (mut ours_in_all, mut best_in_all) = (0.0, 0.0);
        for _ in 0..300 {
            let mut ladder = |_| {
                let (size, sensitivity) = (rng.u64(1..6), rng.f64());
                candidates(&[0, 1, 2, 4].map(|bits| (size * bits, sensitivity * 0.25f64.powi(bits as i32))))
            };
            let (tensors, spare): (Vec<_>, _) = ((0..5).map(&mut ladder).collect(), rng.u64(..50));
            let totals = |chosen: &[usize]| {
                let chosen = chosen.iter().zip(&tensors).map(|(&index, candidates)| candidates[index]);
                chosen.fold((0, 0.0), |(bytes, predicted_kld), one| {
                    (bytes + one.bytes, predicted_kld + one.predicted_kld)
                })
            };
            let every = (0..1024).map(|code| totals(&[0, 2, 4, 6, 8].map(|shift| code >> shift & 3)));
            let best = every
                .filter(|(bytes, _)| *bytes <= spare)
                .map(|(_, predicted_kld)| predicted_kld)
                .fold(f64::MAX, f64::min);
            let (bytes, predicted_kld) = totals(&allocate(&tensors, spare));
            let one_tensor = tensors.iter().map(|candidates| candidates[0].predicted_kld).fold(0.0, f64::max);
            assert!(bytes <= spare && predicted_kld <= best + one_tensor);
            (ours_in_all, best_in_all) = (ours_in_all + predicted_kld, best_in_all + best);
        }
        assert!(ours_in_all < 1.03 * best_in_all, "{ours_in_all} against {best_in_all}");
    }
}
