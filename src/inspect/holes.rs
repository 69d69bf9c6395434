//! Finding the parts of a file that were never written. A download or a copy that sets its room aside, and then stops, leaves
//! zeros there, which are weights like any other.

use std::ops::{AddAssign, Range};

use crate::base::text::size;
use crate::error::Result;
use crate::model::reader::sum_pieces;
use crate::model::{Model, Tensor};

/// No model has so many tensors of zeros in a row. One or two may be a layer that was added to do nothing at first.
const ZERO_TENSORS: usize = 3;
/// Fewer zeros than a block of a file system are no hole.
const SMALLEST_HOLE: u64 = 4096;

/// The runs of zeros in some bytes, of those that reach an end of one of the pieces that they were read in.
#[derive(Default)]
struct Zeros {
    bytes: u64,
    leading: u64,
    trailing: u64,
    longest: Range<u64>,
}

impl AddAssign for Zeros {
    fn add_assign(&mut self, next: Self) {
        let across = self.bytes - self.trailing..self.bytes + next.leading;
        let within = self.bytes + next.longest.start..self.bytes + next.longest.end;
        self.longest = [self.longest.clone(), across, within]
            .into_iter()
            .max_by_key(|run| run.end - run.start)
            .unwrap_or_default();
        if self.leading == self.bytes {
            self.leading += next.leading;
        }
        self.trailing = if next.trailing == next.bytes { self.trailing + next.bytes } else { next.trailing };
        self.bytes += next.bytes;
    }
}

impl Zeros {
    fn of(tensor: &Tensor) -> Result<Self> {
        sum_pieces(tensor.weights(), |blocks: &mut Vec<u8>, range| {
            let (start, bytes) = tensor.format().extent(&range);
            blocks.resize(bytes, 0);
            tensor.read(start, blocks)?;
            let (bytes, is_zero) = (bytes as u64, |byte: &&u8| **byte == 0);
            let (leading, trailing) =
                (blocks.iter().take_while(is_zero).count(), blocks.iter().rev().take_while(is_zero).count());
            Ok(Self {
                bytes,
                leading: leading as u64,
                trailing: trailing as u64,
                longest: bytes - trailing as u64..bytes,
            })
        })
    }
}

/// Describes the first. An adapter's factors start as zeros, so it is not for those.
pub fn first_hole(model: &Model) -> Result<Option<String>> {
    let (mut zero_tensors, tensors) = (Vec::new(), model.tensors());
    let advice = "that part of the file was never written, so download or copy it again";
    for (index, tensor) in tensors.iter().enumerate() {
        let zeros = Zeros::of(tensor)?;
        let ends_file = tensors.get(index + 1).is_none_or(|next| next.place().file != tensor.place().file);
        if zeros.leading < zeros.bytes {
            zero_tensors.clear();
            if is_hole(tensor, &zeros.longest)? {
                let length = size(zeros.longest.end - zeros.longest.start);
                return Ok(Some(format!(
                    "tensor {} has {length} of zeros, from the middle of a row; {advice}",
                    tensor.name()
                )));
            }
            continue;
        }
        zero_tensors.push(tensor);
        let bytes: u64 = zero_tensors.iter().map(|tensor| tensor.bytes()).sum();
        let has_matrix = zero_tensors.iter().any(|tensor| tensor.rows() > 1);
        if has_matrix && bytes >= SMALLEST_HOLE && (zero_tensors.len() >= ZERO_TENSORS || ends_file && index > 0) {
            return Ok(Some(format!("the tensors from {} on are all zeros; {advice}", zero_tensors[0].name())));
        }
    }
    Ok(None)
}

/// Padding is whole rows, or the same columns of every row. A hole starts anywhere.
fn is_hole(tensor: &Tensor, run: &Range<u64>) -> Result<bool> {
    /// Of the row in which it starts, so many bytes must be zeros.
    const LEAST_OF_ROW: u64 = 32;
    let row = tensor.format().bytes_for(tensor.row_length() as usize) as u64;
    let rest_of_row = run.start.next_multiple_of(row) - run.start;
    if run.end - run.start < SMALLEST_HOLE.max(2 * row) || rest_of_row < LEAST_OF_ROW || run.start < row {
        return Ok(false);
    }
    let mut above = vec![0; rest_of_row as usize];
    tensor.read(run.start - row, &mut above)?;
    Ok(2 * above.iter().filter(|&&byte| byte != 0).count() >= above.len() - 1)
}
