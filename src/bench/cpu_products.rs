//! What all the CPU's threads do at best: a plain read of memory, and a large matrix's products.

use fastrand::Rng;
use rayon::prelude::*;

use super::measurement::Measurement;
use super::record::Run;
use super::sampling::{settled, time_runs};
use super::stats::{LEAST_SAMPLES, Summary};
use crate::arch::Linear;
use crate::error::Result;
use crate::format::sample::gaussian;
use crate::format::{Effort, registry};
use crate::forward::Backend;
use crate::forward::cpu::{Cpu, Products};
use crate::model::Tensor;

const COLUMNS: usize = 4096;
/// For one token and for a prompt: the rows for each thread, and the tokens.
const ROWS_AND_TOKENS: [(usize, usize); 2] = [(8192, 1), (256, 256)];
/// More than all but the largest servers' caches.
const READ_BYTES: usize = 600 << 20;
const DISTINCT_ROWS: usize = 16;

/// For generating, and for reading a prompt. The run takes note of the plain read.
pub fn time(run: &mut Run) -> Result<[Measurement; 2]> {
    let (format, rng, cpu) = (&registry::Q4_K, &mut Rng::with_seed(1), Cpu::with(Products::InIntegers));
    let mut rows = vec![0; format.bytes_for(DISTINCT_ROWS * COLUMNS)];
    format.encode(&gaussian(rng, DISTINCT_ROWS * COLUMNS, 0.02), None, Effort::Fast, &mut rows)?;

    let memory = vec![1; READ_BYTES];
    let time = timed(|| Ok(memory.par_chunks(1 << 20).map(read).sum::<u64>()))?;
    run.add_ceiling(READ_BYTES as f64 / time.median / 1e3, time.spread_percent);
    drop(memory);

    let mut of_shape = |(each, tokens): (usize, usize)| {
        let count = each * rayon::current_num_threads();
        let blocks = rows.repeat(count / DISTINCT_ROWS);
        let bytes = blocks.len();
        let weight = Tensor::of_blocks("pace", &[COLUMNS as u64, count as u64], format, blocks);
        let matrix = Linear { weight, scale: None, bias: None, rows: 0..count, matrices: 1 };
        let inputs =
            cpu.upload(faer::MatRef::from_column_major_slice(&gaussian(rng, COLUMNS * tokens, 1.0), COLUMNS, tokens));
        let time = timed(|| cpu.linear(&matrix, &inputs, 1.0))?;
        let blank = Measurement { bytes: bytes as u64, ..Measurement::default() };
        Result::<_>::Ok(blank.timed(time, Some(2.0 * (count * COLUMNS * tokens) as f64)))
    };
    Ok([of_shape(ROWS_AND_TOKENS[0])?, of_shape(ROWS_AND_TOKENS[1])?])
}

/// Several streams at once, since a core waits for memory less that way.
fn read(bytes: &[u8]) -> u64 {
    const STREAMS: usize = 8;
    let (lines, mut sum) = (bytes.as_chunks::<64>().0, 0);
    let each = lines.len() / STREAMS;
    for line in 0..each {
        for stream in 0..STREAMS {
            sum += u64::from(lines[stream * each + line][0]);
        }
    }
    sum
}

fn timed<T>(work: impl Fn() -> Result<T>) -> Result<Summary> {
    settled(|| time_runs(LEAST_SAMPLES, &work))
}
