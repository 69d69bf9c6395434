//! Timing the encoders and decoders, on one thread.

use std::hint::black_box;
use std::time::Duration;

use fastrand::Rng;

use super::record::cpu_name;
use super::sampling::{Sampler, time_host, time_runs};
use super::{Key, Measurement, Run};
use crate::format::sample::gaussian;
use crate::format::{CodecError, Effort, Format, simd};
use crate::gpu::adapter::AdapterInfo;
use crate::runner::Timing;

const ROWS: usize = 128;
const COLS: usize = 4096;
const SAMPLES: usize = 15;

/// The CPU, in the place that an adapter has in other runs.
pub fn adapter() -> AdapterInfo {
    let backend = simd::chosen_level().unwrap_or_default().into();
    AdapterInfo { name: cpu_name(), kind: "cpu".into(), backend, driver: "one thread".into(), ..AdapterInfo::default() }
}

pub fn keys(formats: &[&'static Format]) -> Vec<Key> {
    ["encode", "decode"].into_iter().flat_map(|op| formats.iter().map(move |format| key(op, format))).collect()
}

pub fn run(formats: &[&'static Format], sampler: Sampler<'_>, tick: &dyn Fn()) -> Result<Run, CodecError> {
    let weights = gaussian(&mut Rng::with_seed(1), ROWS * COLS, 0.02);
    let mut decoded = vec![0.0; weights.len()];
    let (mut encoding, mut decoding) = (Vec::new(), Vec::new());
    for format in formats {
        let mut blocks = vec![0; format.bytes_for(weights.len())];
        let [encode, decode] = ["encode", "decode"].map(|op| Measurement::new(key(op, format), blocks.len()));
        let control = |sample_time| Ok(time_host(sample_time));
        let round = || time(|| format.encode(&weights, None, Effort::Normal, black_box(&mut blocks)).map(drop));
        encoding.push(sampler.measure(encode, None, round, control)?);
        tick();
        let round = || time(|| format.decode(&blocks, black_box(&mut decoded)));
        decoding.push(sampler.measure(decode, None, round, control)?);
        tick();
    }
    Ok(Run::new(adapter(), "wall clock", [encoding, decoding].concat()))
}

fn time(work: impl FnMut() -> Result<(), CodecError>) -> Result<Timing, CodecError> {
    let samples = time_runs(SAMPLES, work)?;
    Ok(Timing { sample_time: Duration::from_secs_f64(samples[0] / 1e6), samples, clock: "wall clock".into() })
}

fn key(op: &str, format: &Format) -> Key {
    let (rows, cols) = (ROWS as u64, COLS as u64);
    Key {
        kernel: "qtool".into(),
        op: op.into(),
        format: format.name().into(),
        rows,
        cols,
        tokens: 1,
        activations: "f32".into(),
        detail: String::new(),
    }
}
