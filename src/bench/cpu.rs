//! Timing the encoders and decoders, on one thread.

use std::hint::black_box;
use std::time::Instant;

use fastrand::Rng;

use super::record::cpu_name;
use super::stats::Summary;
use super::{Key, Measurement, Run};
use crate::format::sample::gaussian;
use crate::format::{CodecError, Effort, Format, simd};
use crate::gpu::adapter::AdapterInfo;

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

pub fn run(formats: &[&'static Format], tick: &dyn Fn()) -> Result<Run, CodecError> {
    let weights = gaussian(&mut Rng::with_seed(1), ROWS * COLS, 0.02);
    let mut decoded = vec![0.0; weights.len()];
    let (mut encoding, mut decoding) = (Vec::new(), Vec::new());
    for format in formats {
        let mut blocks = vec![0; format.bytes_for(weights.len())];
        let bytes = blocks.len();
        let time = measure(|| format.encode(&weights, None, Effort::Normal, black_box(&mut blocks)).map(drop))?;
        encoding.push(Measurement::new(key("encode", format), bytes, time, None, false));
        tick();
        let time = measure(|| format.decode(&blocks, black_box(&mut decoded)))?;
        decoding.push(Measurement::new(key("decode", format), bytes, time, None, false));
        tick();
    }
    Ok(Run::new(adapter(), "wall clock", [encoding, decoding].concat()))
}

fn measure(mut work: impl FnMut() -> Result<(), CodecError>) -> Result<Summary, CodecError> {
    work()?;
    let mut sample = |_| {
        let started = Instant::now();
        work().map(|()| started.elapsed().as_secs_f64() * 1e6)
    };
    Ok(Summary::of(&(0..SAMPLES).map(&mut sample).collect::<Result<Vec<_>, _>>()?))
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
    }
}
