//! Making tensors of other tensors, and reading any of them. Nothing is read or converted until it is asked for.
//!
//! An operation gives `None` for a tensor whose shape or format it cannot work on, since those come from users' files.

use std::ops::Range;
use std::sync::Arc;

use super::ModelError;
use super::file::InputFile;
use super::scaling::Scaling;
use super::tensor::{Cycle, Function, Source, Tensor, is_bounded};
use crate::format::{Format, registry};

impl Tensor {
    pub(super) fn stored(
        name: Vec<u8>,
        shape: Vec<u64>,
        format: &'static Format,
        file: &Arc<InputFile>,
        offset: u64,
    ) -> Self {
        Self { name, shape, format, source: Source::Stored { file: Arc::clone(file), offset } }
    }

    /// Tensors with the names and shapes of others, in these formats at these offsets of a file that has no table.
    pub(crate) fn in_plain_file<'a>(
        path: &std::path::Path,
        places: impl Iterator<Item = (&'a Self, &'static Format, u64)>,
    ) -> Result<Vec<Self>, ModelError> {
        let file = &InputFile::open_unfinished(path)?;
        Ok(places
            .map(|(like, format, at)| Self::stored(like.name.clone(), like.shape.clone(), format, file, at))
            .collect())
    }

    /// A vector of f32.
    pub(crate) fn constant(name: &str, values: &[f32]) -> Self {
        let source = Source::Constant(values.iter().flat_map(|value| value.to_le_bytes()).collect());
        Self { name: name.into(), shape: vec![values.len() as u64], format: &registry::F32, source }
    }

    pub(crate) fn of_blocks(name: impl Into<Vec<u8>>, shape: &[u64], format: &'static Format, blocks: Vec<u8>) -> Self {
        Self { name: name.into(), shape: shape.into(), format, source: Source::Constant(blocks.into()) }
    }

    /// With this name and shape, and these blocks.
    pub(crate) fn with_blocks(&self, format: &'static Format, blocks: Vec<u8>) -> Self {
        Self::of_blocks(self.name.clone(), &self.shape, format, blocks)
    }

    /// Of any size, in the memory of `blocks`: it goes round them, from the one that `first_block` comes to.
    pub(crate) fn cycling(
        (name, shape): (&str, &[u64]),
        format: &'static Format,
        blocks: &Arc<[u8]>,
        first_block: u64,
    ) -> Self {
        let cycle = Cycle { blocks: Arc::clone(blocks), first: first_block * format.block_bytes() as u64 };
        Self { name: name.into(), shape: shape.into(), format, source: Source::Cycle(cycle.into()) }
    }

    /// With one more dimension. It takes the name of the first part.
    pub(crate) fn stack(parts: Vec<Self>) -> Option<Self> {
        let first = parts.first()?;
        let (name, shape, format) = (first.name.clone(), [first.shape(), &[parts.len() as u64]].concat(), first.format);
        let are_alike = parts.iter().all(|part| part.shape == first.shape && part.format == format);
        (are_alike && is_bounded(&shape)).then(|| Self { name, shape, format, source: Source::Stack(parts.into()) })
    }

    pub(crate) fn renamed(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The same weights in the same order.
    pub(crate) fn reshaped(self, shape: &[u64]) -> Option<Self> {
        // A recipe finds its scales by the rows of the tensor that it made, so that tensor keeps its shape.
        let source =
            if let Source::Rows(_) = self.source { Source::Stack([self.clone()].into()) } else { self.source.clone() };
        let reshaped = Self { name: self.name.clone(), shape: shape.to_vec(), format: self.format, source };
        (reshaped.weights() == self.weights() && self.format.fits_row(reshaped.row_length())).then_some(reshaped)
    }

    /// From each run of `period` rows, takes those that `picks` lists, in that order. A vector's rows are its values.
    pub(crate) fn gather_rows(self, period: u64, picks: impl Iterator<Item = u64>) -> Option<Self> {
        if let [length] = self.shape[..] {
            let gathered = self.reshaped(&[1, length])?.gather_rows(period, picks)?;
            return gathered.clone().reshaped(&[gathered.weights()]);
        }
        // A tensor with weights has no more rows than its file has bytes, which bounds `picks` too.
        let runs = self.shape.get(1).filter(|rows| self.weights() > 0 && rows.is_multiple_of(period))? / period;
        let picks: Arc<[u64]> = picks.map(|pick| (pick < period).then_some(pick)).collect::<Option<_>>()?;
        let mut shape = self.shape.clone();
        shape[1] = runs * picks.len() as u64;
        Some(self.derived(shape, |of| Source::GatherRows { of, period, picks }))
    }

    /// The same for runs of `width` columns, which must be whole blocks or else are decoded.
    pub(crate) fn gather_columns(self, width: u64, period: u64, picks: impl Iterator<Item = u64>) -> Option<Self> {
        let (mut shape, runs) = (self.shape.clone(), self.weights() / width);
        let tensor = if self.format.fits_row(width) { self } else { self.decoded()? };
        let row_length = shape.first_mut().filter(|length| length.is_multiple_of(width * period))?;
        let gathered = tensor.reshaped(&[width, runs])?.gather_rows(period, picks)?;
        *row_length = *row_length / period * (gathered.rows() / (runs / period));
        gathered.reshaped(&shape)
    }

    /// A matrix, or each one of a stack. Blocks are decoded.
    pub(crate) fn transposed(self) -> Option<Self> {
        let mut shape = Some(self.shape.clone()).filter(|shape| (2..=3).contains(&shape.len()))?;
        shape.swap(0, 1);
        let tensor = if self.format.is_quantized() { self.decoded()? } else { self };
        Some(tensor.derived(shape, Source::Transpose))
    }

    pub(crate) fn mapped(self, function: Function) -> Option<Self> {
        self.in_f32(|of| Source::Map(of, function))
    }

    pub(crate) fn decoded(self) -> Option<Self> {
        self.in_f32(Source::Decode)
    }

    pub(crate) fn scaled(self, scaling: Scaling) -> Option<Self> {
        self.in_f32(|of| Source::Scale(of, scaling.into()))
    }

    /// Each matrix of a stack times a factor of its own. The factors join any scaling that it has.
    pub(crate) fn with_matrices_scaled(&self, factors: &[f32]) -> Option<Self> {
        let (own, each) = (self.scaling(), self.rows() as usize / factors.len());
        let of_row = |row: usize| own.and_then(|own| own.rows.get(row)).unwrap_or(&1.0) * factors[row / each];
        let rows = (0..self.rows() as usize).map(of_row).collect();
        self.unscaled().clone().scaled(Scaling { rows, columns: own.map_or(Vec::new(), |own| own.columns.clone()) })
    }

    fn in_f32(self, source: impl FnOnce(Arc<Self>) -> Source) -> Option<Self> {
        let shape = self.shape.clone();
        self.format.can_decode().then(|| Self { format: &registry::F32, ..self.derived(shape, source) })
    }

    fn derived(self, shape: Vec<u64>, source: impl FnOnce(Arc<Self>) -> Source) -> Self {
        Self { name: self.name.clone(), shape, format: self.format, source: source(Arc::new(self)) }
    }

    /// Fills `buffer` from byte `start` of the tensor, which must reach that far.
    pub(crate) fn read(&self, start: u64, buffer: &mut [u8]) -> Result<(), ModelError> {
        match &self.source {
            _ if buffer.is_empty() => Ok(()),
            Source::Stored { file, offset } => file.read(offset + start, buffer),
            Source::Constant(bytes) => {
                buffer.copy_from_slice(&bytes[start as usize..][..buffer.len()]);
                Ok(())
            }
            Source::Cycle(cycle) => {
                let (mut rest, mut at) = (buffer, ((cycle.first + start) % cycle.blocks.len() as u64) as usize);
                while !rest.is_empty() {
                    let (part, after) = rest.split_at_mut(rest.len().min(cycle.blocks.len() - at));
                    part.copy_from_slice(&cycle.blocks[at..][..part.len()]);
                    (rest, at) = (after, 0);
                }
                Ok(())
            }
            Source::Stack(parts) => {
                let part_bytes = parts[0].bytes();
                read_in_runs(start, buffer, |at| (&parts[(at / part_bytes) as usize], at % part_bytes..part_bytes))
            }
            Source::GatherRows { of, period, picks } => read_gathered(of, *period, picks, start, buffer),
            Source::Transpose(of) => {
                read_in_units(start, buffer, of.shape[1] * of.format.block_bytes() as u64, |rows, out| {
                    read_columns(of, rows, out)
                })
            }
            Source::Rows(recipe) => {
                read_in_units(start, buffer, self.row_bytes(), |rows, out| recipe.read(self, rows, out))
            }
            Source::Rescaled(rescaled) => {
                read_in_units(start, buffer, self.format.block_bytes() as u64, |blocks, out| rescaled.read(blocks, out))
            }
            Source::Map(of, function) => {
                read_in_units(start, buffer, 4 * of.format.block_weights() as u64, |blocks, out| {
                    for (out, weight) in out.as_chunks_mut().0.iter_mut().zip(decode_blocks(of, blocks)?) {
                        *out = match function {
                            Function::PlusOne => weight + 1.0,
                            Function::MinusExp => -libm::exp(weight.into()) as f32,
                            Function::Softplus => {
                                (f64::from(weight.max(0.0)) + libm::log1p(libm::exp(-f64::from(weight.abs())))) as f32
                            }
                            Function::Times(factor) => weight * factor,
                        }
                        .to_le_bytes();
                    }
                    Ok(())
                })
            }
            Source::Decode(of) | Source::Scale(of, _) => {
                let block_weights = of.format.block_weights() as u64;
                read_in_units(start, buffer, 4 * block_weights, |blocks, out| {
                    let (first, weights) = (blocks.start * block_weights, decode_blocks(of, blocks)?);
                    let mut factors = vec![1.0; weights.len()];
                    self.scaling().inspect(|by| by.factors((of.row_length(), of.rows()), first, &mut factors));
                    for ((out, weight), factor) in out.as_chunks_mut().0.iter_mut().zip(weights).zip(factors) {
                        *out = (weight * factor).to_le_bytes();
                    }
                    Ok(())
                })
            }
        }
    }

    /// Asks the system to start reading these weights in the background, where their place in a file is plain.
    pub(crate) fn prefetch(&self, weights: &Range<u64>) {
        match &self.source {
            Source::Stored { file, offset } => {
                let (start, bytes) = self.format.extent(weights);
                file.prefetch(offset + start, bytes as u64);
            }
            Source::Stack(parts) if !weights.is_empty() => {
                let (each, count) = (parts[0].weights(), weights.end - weights.start);
                let first = weights.start % each;
                parts[(weights.start / each) as usize].prefetch(&(first..each.min(first + count)));
            }
            // A permutation takes its rows from nearby, and a transpose needs all of them early on.
            Source::GatherRows { of, .. } | Source::Transpose(of) | Source::Decode(of) | Source::Scale(of, _)
                if of.weights() == self.weights() =>
            {
                of.prefetch(weights)
            }
            _ => {}
        }
    }

    pub(super) fn row_bytes(&self) -> u64 {
        self.format.bytes_for(self.row_length() as usize) as u64
    }
}

/// `run_at` gives the bytes of another tensor that are this one's from some byte on.
fn read_in_runs<'a>(
    mut start: u64,
    mut buffer: &mut [u8],
    run_at: impl Fn(u64) -> (&'a Tensor, Range<u64>),
) -> Result<(), ModelError> {
    while !buffer.is_empty() {
        let (tensor, run) = run_at(start);
        let (part, rest) = buffer.split_at_mut((run.end - run.start).min(buffer.len() as u64) as usize);
        tensor.read(run.start, part)?;
        (start, buffer) = (start + part.len() as u64, rest);
    }
    Ok(())
}

/// For bytes that `read_units` can make only in whole units of `unit_bytes`.
fn read_in_units(
    start: u64,
    buffer: &mut [u8],
    unit_bytes: u64,
    read_units: impl Fn(Range<u64>, &mut [u8]) -> Result<(), ModelError>,
) -> Result<(), ModelError> {
    let units = start / unit_bytes..(start + buffer.len() as u64).div_ceil(unit_bytes);
    let whole_bytes = ((units.end - units.start) * unit_bytes) as usize;
    if whole_bytes == buffer.len() {
        return read_units(units, buffer);
    }
    let mut whole = vec![0; whole_bytes];
    read_units(units, &mut whole)?;
    buffer.copy_from_slice(&whole[(start % unit_bytes) as usize..][..buffer.len()]);
    Ok(())
}

fn read_gathered(of: &Tensor, period: u64, picks: &[u64], start: u64, buffer: &mut [u8]) -> Result<(), ModelError> {
    let (row_bytes, count) = (of.row_bytes(), picks.len() as u64);
    let source_row = |row: u64| row / count * period + picks[(row % count) as usize];
    let rows = start / row_bytes..(start + buffer.len() as u64).div_ceil(row_bytes);
    let (first, last) =
        rows.clone().map(source_row).fold((u64::MAX, 0), |(first, last), row| (first.min(row), last.max(row)));
    let jumps = (rows.start + 1..rows.end).filter(|&row| source_row(row) != source_row(row - 1) + 1).count();
    // Many rows from near each other are read in one go, since a read of `of` may cost far more than its bytes.
    if jumps > 4 && last - first < 4 * (rows.end - rows.start) {
        let mut span = vec![0; ((last + 1 - first) * row_bytes) as usize];
        of.read(first * row_bytes, &mut span)?;
        return read_in_units(start, buffer, row_bytes, |rows, out| {
            for (row, out) in rows.zip(out.chunks_mut(row_bytes as usize)) {
                out.copy_from_slice(&span[((source_row(row) - first) * row_bytes) as usize..][..out.len()]);
            }
            Ok(())
        });
    }
    read_in_runs(start, buffer, |at| {
        let (row, first) = (at / row_bytes, source_row(at / row_bytes));
        let neighbours = (row..rows.end).zip(first..).take_while(|&(row, next)| source_row(row) == next).count();
        (of, first * row_bytes + at % row_bytes..(first + neighbours as u64) * row_bytes)
    })
}

/// Fills `out` with some columns of a matrix, one after another. They count on through the matrices of a stack.
fn read_columns(tensor: &Tensor, mut columns: Range<u64>, mut out: &mut [u8]) -> Result<(), ModelError> {
    let (size, width, rows) = (tensor.format.block_bytes(), tensor.shape[0], tensor.shape[1] as usize);
    while !columns.is_empty() {
        let (matrix, first) = (columns.start / width, columns.start % width);
        let mut strip = vec![0; (width - first).min(columns.end - columns.start) as usize * size];
        let part = out.split_off_mut(..strip.len() * rows).expect("it has room for all the columns");
        for row in 0..rows {
            tensor.read((matrix * rows as u64 + row as u64) * tensor.row_bytes() + first * size as u64, &mut strip)?;
            for (column, weight) in part.chunks_mut(rows * size).zip(strip.chunks(size)) {
                column[row * size..][..size].copy_from_slice(weight);
            }
        }
        columns.start += (strip.len() / size) as u64;
    }
    Ok(())
}

pub(super) fn decode_blocks(tensor: &Tensor, blocks: Range<u64>) -> Result<Vec<f32>, ModelError> {
    let (format, count) = (tensor.format, (blocks.end - blocks.start) as usize);
    let (mut bytes, mut weights) = (vec![0; count * format.block_bytes()], vec![0.0; count * format.block_weights()]);
    tensor.read(blocks.start * format.block_bytes() as u64, &mut bytes)?;
    format
        .decode(&bytes, &mut weights)
        .map_err(|error| ModelError::other(tensor.name().as_ref(), error.to_string()))?;
    Ok(weights)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In f16, with each weight its own index from `first` on.
    fn counting(first: u64, shape: &[u64]) -> Tensor {
        let values = (first..first + shape.iter().product::<u64>()).map(|index| half::f16::from_f32(index as f32));
        let file = InputFile::in_memory([0; 3].into_iter().chain(values.flat_map(half::f16::to_le_bytes)).collect());
        Tensor::stored(b"t".into(), shape.into(), &registry::F16, &file, 3)
    }

    #[test]
    fn operations_compose_and_any_run_of_bytes_agrees_with_the_whole() {
        let stack = Tensor::stack(vec![counting(0, &[4, 2]).transposed().unwrap(), counting(8, &[2, 4])]).unwrap();
        let tensor = stack.gather_rows(4, [3, 0, 1].into_iter()).unwrap().decoded().unwrap();
        assert_eq!(tensor.shape(), [2, 3, 2]);
        assert_eq!(tensor.to_vec().unwrap(), [3.0, 7.0, 0.0, 4.0, 1.0, 5.0, 14.0, 15.0, 8.0, 9.0, 10.0, 11.0]);

        let mut whole = [0; 48];
        tensor.read(0, &mut whole).unwrap();
        for (start, end) in (0..48).flat_map(|start| (start..=48).map(move |end| (start, end))) {
            let mut part = vec![0; end - start];
            tensor.read(start as u64, &mut part).unwrap();
            assert_eq!(part, whole[start..end]);
        }
    }

    #[test]
    fn columns_are_gathered_from_each_matrix_of_a_transposed_stack() {
        let tensor = counting(0, &[6, 4, 2]).transposed().unwrap().gather_columns(1, 2, 1..2).unwrap();
        let expected = (0..24).map(|index| (index / 12 * 24 + index % 2 * 12 + 6 + index % 12 / 2) as f32);
        assert_eq!((tensor.shape(), tensor.to_vec().unwrap()), (&[2, 6, 2][..], expected.collect()));
    }

    #[test]
    fn a_cycle_goes_round_its_blocks() {
        let blocks = bytemuck::cast_slice(&[0f32, 1.0, 2.0]).into();
        let tensor = Tensor::cycling(("t", &[4, 2]), &registry::F32, &blocks, 5);
        assert_eq!(tensor.to_vec().unwrap(), [2.0, 0.0, 1.0, 2.0, 0.0, 1.0, 2.0, 0.0]);
        assert_eq!(decode_blocks(&tensor, 2..5).unwrap(), [1.0, 2.0, 0.0]);
    }

    #[test]
    fn a_vectors_values_are_gathered_as_rows() {
        let gathered = counting(0, &[4]).gather_rows(2, [1, 0].into_iter()).unwrap();
        assert_eq!((gathered.shape(), gathered.to_vec().unwrap()), (&[4][..], vec![1.0, 0.0, 3.0, 2.0]));
    }

    #[test]
    fn shapes_that_do_not_fit_are_refused() {
        assert_eq!(counting(0, &[2, 3]).gather_rows(2, 0..2), None);
        assert_eq!(counting(0, &[2, 4]).gather_rows(2, 0..3), None);
        assert_eq!(counting(0, &[0, 1 << 50]).gather_rows(1 << 50, 0..1 << 50), None);
        assert_eq!(counting(0, &[2, 2, 2, 2]).transposed(), None);
        assert_eq!(counting(0, &[6, 2]).gather_columns(2, 2, 0..1), None);
        assert_eq!(Tensor::stack(vec![counting(0, &[2, 3]), counting(0, &[3, 2])]), None);
    }
}
