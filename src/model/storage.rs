//! How a tensor's bytes come from its file. A Hugging Face checkpoint is read as the GGUF that it would become.

use std::io;
use std::sync::Arc;

use super::Tensor;

#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    Plain,
    /// The file has the matrix's columns as its rows.
    Transposed,
    /// Within each head of so many rows, row `2i` is the file's row `i`, and row `2i + 1` is the one half a head on.
    PairedHalves(u64),
    /// Small, and not in the file as it is needed.
    Computed(Arc<[u8]>),
}

/// The place in the file's order of what [`Storage::PairedHalves`] has at `index`.
pub fn unpaired(index: u64, head: u64) -> u64 {
    index - index % head + index % head / 2 + index % 2 * (head / 2)
}

/// Fills `buffer` from byte `start` of the tensor, which must reach that far. `read_at` counts from the file's start.
pub fn read(
    tensor: &Tensor,
    start: u64,
    buffer: &mut [u8],
    read_at: impl Fn(&mut [u8], u64) -> io::Result<()>,
) -> io::Result<()> {
    let row_bytes = tensor.format.bytes_for(tensor.row_length() as usize) as u64;
    match &tensor.storage {
        _ if buffer.is_empty() => {}
        Storage::Plain => read_at(buffer, tensor.offset + start)?,
        Storage::Computed(bytes) => buffer.copy_from_slice(&bytes[start as usize..][..buffer.len()]),
        Storage::PairedHalves(head) => {
            let (mut at, mut rest) = (start, buffer);
            while !rest.is_empty() {
                let (part, later) = rest.split_at_mut(rest.len().min((row_bytes - at % row_bytes) as usize));
                read_at(part, tensor.offset + unpaired(at / row_bytes, *head) * row_bytes + at % row_bytes)?;
                (at, rest) = (at + part.len() as u64, later);
            }
        }
        Storage::Transposed => {
            let rows = start / row_bytes..(start + buffer.len() as u64).div_ceil(row_bytes);
            let (count, size) = ((rows.end - rows.start) as usize, tensor.format.block_bytes());
            let column_bytes = tensor.bytes / tensor.row_length();
            let (mut strip, mut whole_rows) = (vec![0; count * size], vec![0; count * row_bytes as usize]);
            for column in 0..tensor.row_length() {
                read_at(&mut strip, tensor.offset + column * column_bytes + rows.start * size as u64)?;
                for (row, weight) in whole_rows.chunks_mut(row_bytes as usize).zip(strip.chunks(size)) {
                    row[column as usize * size..][..size].copy_from_slice(weight);
                }
            }
            buffer.copy_from_slice(&whole_rows[(start % row_bytes) as usize..][..buffer.len()]);
        }
    }
    Ok(())
}
