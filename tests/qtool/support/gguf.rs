//! A GGUF writer that shares no code with qtool's, and that will write files that make no sense.

use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

#[derive(Clone, Default)]
pub struct Builder {
    /// Each key with its type and value, encoded.
    keys: Vec<(String, Vec<u8>)>,
    tensors: Vec<Tensor>,
}

#[derive(Clone)]
struct Tensor {
    name: String,
    shape: Vec<u64>,
    type_id: u32,
    bytes: u64,
    /// Zeros follow, as a hole in the file.
    data: Vec<u8>,
}

fn string(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_le_bytes(), bytes].concat()
}

impl Builder {
    pub fn key(mut self, key: &str, value_type: u32, value: &[u8]) -> Self {
        self.keys.retain(|(name, _)| name != key);
        self.keys.push((key.into(), [&value_type.to_le_bytes(), value].concat()));
        self
    }

    pub fn number(self, key: &str, value: u32) -> Self {
        self.key(key, 4, &value.to_le_bytes())
    }

    pub fn text(self, key: &str, value: impl AsRef<[u8]>) -> Self {
        self.key(key, 8, &string(value.as_ref()))
    }

    pub fn array(self, key: &str, element_type: u32, elements: &[Vec<u8>]) -> Self {
        let encoded =
            elements.iter().flat_map(|element| if element_type == 8 { string(element) } else { element.clone() });
        let start = element_type.to_le_bytes().into_iter().chain((elements.len() as u64).to_le_bytes());
        self.key(key, 9, &start.chain(encoded).collect::<Vec<_>>())
    }

    pub fn without(mut self, tensor: &str) -> Self {
        self.tensors.retain(|other| other.name != tensor);
        self
    }

    pub fn blocks(mut self, name: &str, shape: &[u64], type_id: u32, data: Vec<u8>) -> Self {
        self.tensors.push(Tensor { name: name.into(), shape: shape.into(), type_id, bytes: data.len() as u64, data });
        self
    }

    pub fn f32(self, name: &str, shape: &[u64], weights: &[f32]) -> Self {
        self.blocks(name, shape, 0, weights.iter().flat_map(|weight| weight.to_le_bytes()).collect())
    }

    pub fn f16(self, name: &str, shape: &[u64], weights: &[f32]) -> Self {
        self.blocks(
            name,
            shape,
            1,
            weights.iter().flat_map(|&weight| half::f16::from_f32(weight).to_le_bytes()).collect(),
        )
    }

    /// An f16 tensor that takes no room on disk.
    pub fn zeros(mut self, name: &str, shape: &[u64]) -> Self {
        let bytes = 2 * shape.iter().product::<u64>();
        self.tensors.push(Tensor { name: name.into(), shape: shape.into(), type_id: 1, bytes, data: Vec::new() });
        self
    }

    pub fn write(&self, path: &Path) {
        let alignment =
            self.keys.iter().find(|(key, _)| key == "general.alignment").map_or(32, |(_, value)| value[4].into());
        let mut header = b"GGUF\x03\0\0\0".to_vec();
        header.extend([self.tensors.len(), self.keys.len()].iter().flat_map(|&count| (count as u64).to_le_bytes()));
        for (key, value) in &self.keys {
            header.extend(string(key.as_bytes()).iter().chain(value));
        }
        let mut offsets = vec![0u64];
        for tensor in &self.tensors {
            let offset = offsets[offsets.len() - 1];
            header.extend(string(tensor.name.as_bytes()));
            header.extend((tensor.shape.len() as u32).to_le_bytes());
            header.extend(tensor.shape.iter().flat_map(|size| size.to_le_bytes()));
            header.extend(tensor.type_id.to_le_bytes().into_iter().chain(offset.to_le_bytes()));
            offsets.push((offset + tensor.bytes).next_multiple_of(alignment));
        }

        let data_start = (header.len() as u64).next_multiple_of(alignment);
        let mut file = std::fs::File::create(path).unwrap();
        file.write_all(&header).unwrap();
        for (tensor, offset) in self.tensors.iter().zip(&offsets) {
            file.seek(SeekFrom::Start(data_start + offset)).unwrap();
            file.write_all(&tensor.data).unwrap();
        }
        file.set_len(data_start + offsets[self.tensors.len()]).unwrap();
    }
}
