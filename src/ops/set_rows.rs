//! `cache[indices[token]] = encode(input[token])`, in place. The output is the whole cache, as words.

use fastrand::Rng;
use half::f16;

use super::cases::Cases;
use super::data::{Blocks, Data, InputSet, Inputs};
use super::operation::{Axis, Operation};
use super::problem::{InputPrecision, Problem};
use super::reference::Reference;
use super::shape::{Counts, OpShape, SetRows};
use crate::base::text::plural;
use crate::error::Result;
use crate::format::Format;

impl Operation for SetRows {
    fn counts(&self) -> Counts {
        Counts::of_batch(self.tokens)
    }

    fn with_counts(&self, counts: Counts) -> OpShape {
        Self { tokens: counts.batch }.into()
    }

    fn is_defined_for(&self, format: &Format) -> bool {
        format.cache_rule.is_some()
    }

    fn indices(&self) -> usize {
        self.tokens
    }

    fn writes_cache(&self) -> bool {
        true
    }

    fn output_shape(&self, problem: &Problem) -> (usize, usize) {
        (1, problem.weight_bytes().div_ceil(4))
    }

    fn row_axis(&self) -> Option<Axis> {
        None
    }

    /// The rows are distinct and in no order. The last is always among them, and so is the first if there are two.
    fn complete(&self, rng: &mut Rng, problem: &Problem, inputs: Inputs, data: &mut Data) -> Result<()> {
        let last = problem.rows as u32 - 1;
        for set in &mut data.sets {
            set.indices = vec![last, 0];
            set.indices.extend(rng.choose_multiple(1..last, self.tokens.saturating_sub(2)));
            set.indices.truncate(self.tokens);
            rng.shuffle(&mut set.indices);
            if inputs == Inputs::EdgeBlocks {
                let blocks = set.floats.chunks_mut(problem.format.block_weights().max(32));
                blocks.enumerate().for_each(|(index, block)| make_edge_case(rng, index, block));
            }
            if problem.activations == InputPrecision::F16 {
                set.floats.iter_mut().for_each(|input| *input = f16::from_f32(*input).into());
            }
        }
        Ok(())
    }

    /// It has no results that are numbers.
    fn reference(&self, _: &Problem, _: &Data) -> Result<Reference> {
        Ok(Reference { distinct_lines: 1, distinct_width: 0, values: Vec::new() })
    }

    fn wrong_bytes(&self, problem: &Problem, data: &Data, caches: &[Vec<u32>]) -> Vec<String> {
        let (mut spoiled, mut written) = (Vec::new(), Vec::new());
        for (set, cache) in data.sets.iter().zip(caches) {
            let rows = bytemuck::cast_slice::<_, u8>(cache).chunks(problem.row_bytes()).take(problem.rows);
            for (row, (now, token)) in rows.zip(tokens_by_row(problem, set)).enumerate() {
                let before = data.weights.row(0, row);
                match token {
                    Some(token) => {
                        let values = &set.floats[token * problem.cols..][..problem.cols];
                        written.push(WrittenRow { row, token, values, before, now });
                    }
                    None => spoiled
                        .extend(now.iter().zip(before).position(|(now, before)| now != before).map(|byte| (row, byte))),
                }
            }
        }
        let wrong = match wrong_blocks(problem.format, &written) {
            Ok(wrong) => wrong,
            Err(error) => return vec![format!("its blocks could not be checked: {error}")],
        };
        let spoiled = spoiled.first().map(|(row, byte)| {
            format!("it changed {} that no index names, first byte {byte} of row {row}", plural(spoiled.len(), "row"))
        });
        let wrong =
            wrong.first().map(|first| format!("it encoded {} wrongly, first {first}", plural(wrong.len(), "block")));
        wrong.into_iter().chain(spoiled).collect()
    }

    fn add_cases(&self, cases: &mut Cases<'_>) {
        let (base, block) = (cases.base, cases.base.format.block_weights());
        cases.add_shape("realistic", base);
        cases.add("edge-blocks", base, Blocks::Arbitrary, Inputs::EdgeBlocks);
        cases.add("strong-activations", base, Blocks::Arbitrary, Inputs::Strong);
        cases.add_shape("round-shape", Problem { rows: 64, cols: 1024, ..base });
        cases.add_shape("one-row", Problem { rows: 1, ..base }.with_batch(1));
        cases.add_shape("one-token", base.with_batch(1));
        cases.add_shape("one-block", Problem { cols: block, ..base });
        cases.add_shape("odd-blocks", Problem { rows: 11, cols: 67 * block, ..base }.with_batch(7));
        cases.add_shape("model-row", Problem { rows: 5, cols: 8192, ..base }.with_batch(3));
        cases.add_shape("every-row", base.with_batch(base.rows));
        cases.add_shape("many-tokens", Problem { rows: 2053, ..cases.narrow(base) }.with_batch(1031));
        cases.add_shape("many-rows", Problem { rows: 70_001, ..cases.narrow(base) });
    }

    /// The keys of an 8B Llama.
    fn bench_shapes(&self, is_slow: bool) -> Vec<(usize, usize)> {
        vec![(if is_slow { 512 } else { 4096 }, 1024)]
    }

    /// For a token, it is all the cost of a dispatch.
    fn is_timed_by_default(&self, _: &Format) -> bool {
        false
    }

    fn bench_tokens(&self, _: &Format, _: Option<usize>) -> Vec<usize> {
        vec![512]
    }

    fn bytes_moved(&self, problem: &Problem) -> usize {
        self.tokens * (problem.row_bytes() + 4 * problem.cols)
    }
}

fn tokens_by_row(problem: &Problem, set: &InputSet) -> Vec<Option<usize>> {
    let mut tokens = vec![None; problem.rows];
    set.indices.iter().enumerate().for_each(|(token, &row)| tokens[row as usize] = Some(token));
    tokens
}

struct WrittenRow<'a> {
    row: usize,
    token: usize,
    values: &'a [f32],
    before: &'a [u8],
    now: &'a [u8],
}

/// Each block that breaks the format's rule, and how.
fn wrong_blocks(format: &'static Format, rows: &[WrittenRow<'_>]) -> Result<Vec<String>> {
    let rule = format.cache_rule.expect("the op is defined only for formats that have one");
    let values = Vec::from_iter(rows.iter().flat_map(|row| row.values).copied());
    let blocks = Vec::from_iter(rows.iter().flat_map(|row| row.now).copied());
    let (mut faults, mut wrong) = (rule.faults(format, &values, &blocks)?.into_iter(), Vec::new());
    for WrittenRow { row, token, before, now, .. } in rows {
        for (index, (before, now)) in
            before.chunks(format.block_bytes()).zip(now.chunks(format.block_bytes())).enumerate()
        {
            if let Some(fault) = faults.next().flatten() {
                let fault = if before == now { "it was never written" } else { &fault };
                wrong.push(format!("block {index} of row {row}, for token {token}: {fault}"));
            }
        }
    }
    Ok(wrong)
}

fn make_edge_case(rng: &mut Rng, index: usize, block: &mut [f32]) {
    let (place, first) = (rng.usize(..block.len()), block[0]);
    match index % 8 {
        0 => block.fill(0.0),
        1 => block.fill(first),
        2 => {
            let top = 8f32.copysign(first);
            block[place] = top;
            block[(place + rng.usize(1..block.len().max(2))) % block.len()] = -top;
        }
        3 => block[place] = 300f32.copysign(first),
        4 => block.iter_mut().for_each(|value| *value *= 3e-5),
        5 => block.iter_mut().for_each(|value| *value *= 1e-6),
        6 => block.iter_mut().for_each(|value| *value = 1.0 + value.abs()),
        _ => block.iter_mut().for_each(|value| *value = -1.0 - value.abs()),
    }
}
