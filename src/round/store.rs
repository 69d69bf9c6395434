//! The file that holds a rounded model's blocks, which would not fit in memory.

use std::collections::HashMap;
use std::path::Path;

use crate::base::handle::Handle;
use crate::error::{Context, Result};
use crate::format::Format;
use crate::model::Tensor;

/// Matrices, each in a type, one after another.
pub struct Layout<'a>(pub Vec<(&'a Tensor, &'static Format)>);

pub struct BlockStore {
    file: Handle,
    /// By name and type: where it starts, and itself as it is there.
    tensors: HashMap<(Vec<u8>, &'static str), (u64, Tensor)>,
}

impl Layout<'_> {
    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|&(matrix, format)| bytes_of(matrix, format)).sum()
    }
}

fn bytes_of(matrix: &Tensor, format: &Format) -> u64 {
    format.stored_bytes(matrix.weights()).expect("shapes are bounded when they are read")
}

impl BlockStore {
    /// The file is there, and has the layout's size.
    pub fn open(path: &Path, layout: &Layout<'_>) -> Result<Self> {
        let (mut places, mut end) = (Vec::new(), 0);
        for &(matrix, format) in &layout.0 {
            places.push((matrix, format, end));
            end += bytes_of(matrix, format);
        }
        let stored = Tensor::in_plain_file(path, places.iter().copied())?;
        let entries = places
            .into_iter()
            .zip(stored)
            .map(|((matrix, format, offset), stored)| ((matrix.name.clone(), format.name()), (offset, stored)));
        Ok(Self { file: Handle::open(path, true).context(path.display())?, tensors: entries.collect() })
    }

    /// Only the parts that have been written mean anything.
    pub fn tensor(&self, name: &[u8], format: &'static Format) -> &Tensor {
        &self.tensors[&(name.to_vec(), format.name())].1
    }

    /// `start` is a byte of the matrix.
    pub fn write(&self, name: &[u8], format: &'static Format, start: u64, blocks: &[u8]) -> Result<()> {
        let (offset, _) = self.tensors[&(name.to_vec(), format.name())];
        self.file.write_all_at(blocks, offset + start).with_context(|| self.cannot_write())
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().with_context(|| self.cannot_write())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.file.path().display())
    }
}
