//! What the active threads of each subgroup do together.

use naga::{CollectiveOperation, Scalar};

use super::arithmetic::{Function, Row, apply, from_float, to_float};
use super::program::{MatrixProduct, Register};

/// What a thread gets from one that is inactive, which WGSL leaves open. As any float it is NaN.
const UNDEFINED: u64 = 0x7fff_ffff_7fff_7fff;

fn subgroups(threads: &[u32], size: u32) -> impl Iterator<Item = &[u32]> {
    threads.chunk_by(move |a, b| a / size == b / size)
}

pub struct Reduction {
    pub function: Function,
    pub scalar: Scalar,
    pub kind: CollectiveOperation,
    pub identity: u64,
}

impl Reduction {
    pub fn run(&self, threads: &[u32], size: u32, values: &Row, results: &Row) {
        for subgroup in subgroups(threads, size) {
            let mut total = None;
            for &thread in subgroup {
                let (before, value) = (total, values[thread as usize].get());
                let after = before.map_or(value, |before| apply(self.function, self.scalar, [before, value, 0]));
                let is_exclusive = self.kind == CollectiveOperation::ExclusiveScan;
                results[thread as usize].set(if is_exclusive { before.unwrap_or(self.identity) } else { after });
                total = Some(after);
            }
            if let (CollectiveOperation::Reduce, Some(total)) = (self.kind, total) {
                subgroup.iter().for_each(|&thread| results[thread as usize].set(total));
            }
        }
    }
}

pub fn shuffle(threads: &[u32], size: u32, bytes: u8, [values, source_lanes, results]: [&Row; 3]) {
    for subgroup in subgroups(threads, size) {
        for &thread in subgroup {
            let source = u64::from(thread - thread % size) + source_lanes[thread as usize].get();
            let is_active = u32::try_from(source).is_ok_and(|source| subgroup.binary_search(&source).is_ok());
            let undefined = UNDEFINED & u64::MAX >> (64 - 8 * bytes);
            results[thread as usize].set(if is_active { values[source as usize].get() } else { undefined });
        }
    }
}

/// A subgroup that is not all active is left out, so its results are wrong.
pub fn multiply<'a>(product: &MatrixProduct, threads: &[u32], size: u32, row: impl Fn(Register) -> &'a Row) {
    let (side, lanes) = (product.side, size as usize);
    for subgroup in subgroups(threads, size).filter(|subgroup| subgroup.len() == lanes) {
        let cell = |registers: &[Register], element: usize| {
            &row(registers[element / lanes])[subgroup[element % lanes] as usize]
        };
        let [a, b, c] = product.operands.each_ref().map(|(registers, scalar)| {
            Vec::from_iter((0..side * side).map(|element| to_float(*scalar, cell(registers, element).get())))
        });
        for element in 0..side * side {
            let (i, j) = (element / side, element % side);
            let sum = (0..side).fold(c[element], |sum, k| sum + a[i * side + k] * b[k * side + j]);
            cell(&product.result, element).set(from_float(product.operands[2].1, sum));
        }
    }
}
