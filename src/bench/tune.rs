//! Choosing, from a run of many tunings, the best for each problem.

use super::key::Key;
use super::measurement::Measurement;
use super::record::Run;
use crate::gpu::Builtin;
use crate::gpu::tuning::{Entry, SavedTuning};

/// The best of dozens of equal tunings wins by about this much through chance alone.
const LEAST_SPEEDUP: f64 = 1.03;

/// `run` has results of `usual`, and of `variants`. It is left with the best for each problem, under the usual name.
pub fn choose(run: &mut Run, usual: &Builtin, variants: &[Builtin]) -> SavedTuning {
    let (mut entries, mut results) = (Vec::new(), Vec::new());
    for before in run.results.iter().filter(|result| result.key.kernel == usual.name) {
        let is_rival =
            |result: &&Measurement| result.key == Key { kernel: result.key.kernel.clone(), ..before.key.clone() };
        // A time is doubted by its own error, so that a noisy one does not win.
        let slowest = |result: &Measurement| result.median_us * (1.0 + 2.0 * result.time().error());
        let best = run.results.iter().filter(is_rival).min_by(|a, b| slowest(a).total_cmp(&slowest(b)));
        let best = best.filter(|best| LEAST_SPEEDUP * slowest(best) < before.median_us).unwrap_or(before);
        let settings =
            variants.iter().find(|variant| variant.name == best.key.kernel).map(|variant| variant.settings.clone());
        let Key { op, format, activations, rows, cols, tokens, .. } = before.key.clone();
        let (settings, speedup) = (settings.unwrap_or_default(), before.median_us / best.median_us);
        entries.push(Entry { op, format, activations, rows, cols, tokens, settings, speedup });
        results.push(Measurement { key: before.key.clone(), ..best.clone() });
    }
    // The estimate is for each variant, so it does not apply to the best of them.
    (run.results, run.estimate) = (results, None);
    SavedTuning { schema: 1, adapter: run.adapter.clone(), entries }
}
