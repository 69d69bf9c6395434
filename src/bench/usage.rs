//! What a card drew, and how hot and fast it ran, during one test.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::stats::median;
use crate::gpu::sensors::Reading;

/// A counter of energy moves about ten times a second, and a reading of power may be the mean of the last whole second.
const LEAST_FOR_ENERGY: Duration = Duration::from_secs(1);
const POWER_LAG: Duration = Duration::from_secs(1);
/// For either to be had.
pub const ENOUGH_TIME: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The mean.
    pub watts: Option<f64>,
    /// The highest.
    pub celsius: Option<f64>,
    /// The median.
    pub clock_mhz: Option<f64>,
}

impl Usage {
    pub fn of(readings: &[(Duration, Reading)]) -> Self {
        let by_energy = || {
            let ((start, first), (end, last)) = (readings.first()?, readings.last()?);
            let (joules, time) = (last.joules? - first.joules?, *end - *start);
            (time >= LEAST_FOR_ENERGY).then(|| joules / time.as_secs_f64())
        };
        let by_power = || {
            let settled = readings.iter().filter(|(time, _)| *time >= POWER_LAG);
            let watts = Vec::from_iter(settled.filter_map(|(_, reading)| reading.watts));
            (!watts.is_empty()).then(|| watts.iter().sum::<f64>() / watts.len() as f64)
        };
        let clocks = Vec::from_iter(readings.iter().filter_map(|(_, reading)| reading.clock_mhz));
        Self {
            watts: [by_energy(), by_power()].into_iter().flatten().find(|&watts| watts > 0.0),
            celsius: readings.iter().filter_map(|(_, reading)| reading.celsius).reduce(f64::max),
            clock_mhz: (!clocks.is_empty()).then(|| median(clocks)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of readings half a second apart.
    fn watts(readings: &[(f64, Option<f64>)]) -> Option<f64> {
        let reading = |(index, &(watts, joules)): (usize, &(f64, Option<f64>))| {
            (Duration::from_millis(500) * index as u32, Reading { watts: Some(watts), joules, ..Reading::default() })
        };
        Usage::of(&Vec::from_iter(readings.iter().enumerate().map(reading))).watts
    }

    #[test]
    fn power_comes_from_energy_or_from_readings_that_have_settled() {
        assert_eq!(watts(&[(70.0, Some(1000.0)), (200.0, Some(1150.0)), (290.0, Some(1300.0))]), Some(300.0));
        assert_eq!(watts(&[(70.0, None), (200.0, None), (290.0, None), (310.0, None)]), Some(300.0));
        assert_eq!(watts(&[(70.0, Some(5.0)), (200.0, Some(5.0)), (290.0, Some(5.0))]), Some(290.0), "a stuck counter");
        assert_eq!(watts(&[(70.0, Some(1000.0)), (200.0, Some(1150.0))]), None, "too short a test");
        assert_eq!(Usage::of(&[]), Usage::default());
    }
}
