//! Two fixed products, timed at the start of a run and again later. They foretell how long a model will take, and show whether the
//! card has slowed.

use super::catalogue::typical_products;
use super::cpu_products;
use super::host::Host;
use super::kernels::Bench;
use super::measurement::Measurement;
use super::record::Run;
use super::sampling::Sampler;
use super::stats::log_ratio;
use crate::error::Result;
use crate::ops::Problem;
use crate::runner::{OwnKernels, Runner};
use crate::verify::Tolerances;

/// A slowdown is told if it is more than this, by three standard errors.
const LEAST_SLOWDOWN: f64 = 1.05;
const ERRORS: f64 = 3.0;

pub struct Pace {
    /// One is bound by memory, and the other by arithmetic.
    generating: Measurement,
    reading: Measurement,
}

impl Pace {
    /// None if either product is wrong. The run takes note of the plain reads beside them.
    pub fn of(host: Host<'_>, run: &mut Run) -> Result<Option<Self>> {
        let Host::Gpu(device) = host else {
            let [generating, reading] = cpu_products::time(run)?;
            return Ok(Some(Self { generating, reading }));
        };
        let kernels = OwnKernels::new(device, device.builtin.clone());
        let case =
            |problem| (&kernels as &dyn Runner, Problem { activations: device.builtin.fastest(&problem), ..problem });
        let bench = Bench {
            device: Some(device),
            cases: typical_products(device.gpu.info.is_slow()).map(case).into(),
            against: None,
            tolerances: Tolerances::default(),
            sampler: Sampler::default(),
            monitor: &(),
            keep: &|_| {},
        };
        let mut own = Run::new(run.adapter.clone(), "", Vec::new());
        bench.add_to(&mut own)?;
        own.ceiling_gb_s.inspect(|&gb_s| run.add_ceiling(gb_s, own.ceiling_spread_percent));
        Ok(own.results.try_into().ok().map(|[generating, reading]: [_; 2]| Self { generating, reading }))
    }

    /// The least that reading so many bytes and doing so much arithmetic takes.
    pub fn seconds(&self, bytes: f64, flop: f64) -> f64 {
        bytes / (1e9 * self.generating.gb_s) + flop / (1e12 * self.reading.tflop_s.unwrap_or(f64::INFINITY))
    }

    /// Times them again, and records in the run how the card has kept up.
    pub fn check(&self, host: Host<'_>, run: &mut Run) -> Result<()> {
        let slowed = Self::of(host, run)?.and_then(|now| self.slowed_percent(&now));
        run.slowed_percent = run.slowed_percent.into_iter().chain(slowed).reduce(f64::max);
        Ok(())
    }

    fn slowed_percent(&self, now: &Self) -> Option<f64> {
        let of = |(before, now): (&Measurement, &Measurement)| {
            let (change, error) = log_ratio(now.time(), before.time());
            let is_slower = change - ERRORS * error > LEAST_SLOWDOWN.ln();
            (!before.is_noisy() && !now.is_noisy()).then_some(if is_slower { 100.0 * change.exp_m1() } else { 0.0 })
        };
        [(&self.generating, &now.generating), (&self.reading, &now.reading)].into_iter().filter_map(of).reduce(f64::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pace(gb_s: f64, tflop_s: f64, spread_percent: f64) -> Pace {
        let timed =
            |speed: f64| Measurement { median_us: 1.0 / speed, spread_percent, samples: 15, ..Measurement::default() };
        Pace {
            generating: Measurement { gb_s, ..timed(gb_s) },
            reading: Measurement { tflop_s: Some(tflop_s), ..timed(tflop_s) },
        }
    }

    #[test]
    fn only_a_slowdown_beyond_doubt_is_told() {
        let slowed = |gb_s, tflop_s, spread| {
            pace(1000.0, 100.0, 0.5).slowed_percent(&pace(gb_s, tflop_s, spread)).map(f64::round)
        };
        assert_eq!(slowed(980.0, 120.0, 0.5), Some(0.0));
        assert_eq!(slowed(1000.0, 80.0, 0.5), Some(25.0));
        assert_eq!(slowed(500.0, 80.0, 0.5), Some(100.0));
        assert_eq!(slowed(920.0, 100.0, 9.0), Some(0.0));
        assert_eq!(slowed(500.0, 50.0, 40.0), None);
    }
}
