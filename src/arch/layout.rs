//! What happens to a checkpoint's tensor on its way into a GGUF. A layout gives `None` for a shape that it cannot work on.

use crate::model::{Function, Metadata, Tensor};

pub type Layout = fn(Tensor, Sizes<'_>) -> Option<Tensor>;

/// The sizes in the GGUF's metadata.
#[derive(Clone, Copy)]
pub struct Sizes<'a>(pub &'a Metadata);

impl Sizes<'_> {
    pub fn get(self, setting: &str) -> Option<u64> {
        self.0.count(setting).filter(|size| (1..super::builder::MAX_SIZE).contains(size))
    }
}

pub fn same(tensor: Tensor, _: Sizes<'_>) -> Option<Tensor> {
    Some(tensor)
}

/// llama.cpp's converter keeps routers in f32, as it does every vector.
pub fn float32(tensor: Tensor, _: Sizes<'_>) -> Option<Tensor> {
    tensor.decoded()
}

/// The taps of a depthwise convolution, without their dimension of one input channel.
pub fn taps(tensor: Tensor, _: Sizes<'_>) -> Option<Tensor> {
    let [taps, 1, channels] = *tensor.shape() else { return None };
    tensor.reshaped(&[taps, channels])?.decoded()
}

/// For a norm that stores its gain less one.
pub fn plus_one(tensor: Tensor, _: Sizes<'_>) -> Option<Tensor> {
    tensor.mapped(Function::PlusOne)
}

/// For a checkpoint that has a row for each input. Quantizers pack such a matrix with a row for each output, as any other.
pub fn transposed(tensor: Tensor, _: Sizes<'_>) -> Option<Tensor> {
    if tensor.shape().len() == 1 || tensor.is_packed_by_output() { Some(tensor) } else { tensor.transposed() }
}

/// Reorders the rows of each head, so that the two which rope rotates together are neighbours.
pub fn rope_neighbours(tensor: Tensor, sizes: Sizes<'_>) -> Option<Tensor> {
    with_rope_neighbours(tensor, sizes.get("attention.key_length")?)
}

/// For heads of this width.
pub fn with_rope_neighbours(tensor: Tensor, width: u64) -> Option<Tensor> {
    tensor.gather_rows(width, (0..width).map(|row| row / 2 + row % 2 * (width / 2)))
}

/// Of each matrix's rows.
pub fn first_half(tensor: Tensor, _: Sizes<'_>) -> Option<Tensor> {
    let rows = *tensor.shape().get(1)?;
    tensor.gather_rows(rows, 0..rows / 2)
}

pub fn second_half(tensor: Tensor, _: Sizes<'_>) -> Option<Tensor> {
    let rows = *tensor.shape().get(1)?;
    tensor.gather_rows(rows, rows / 2..rows)
}

/// A vector as a matrix of one column.
pub fn column(tensor: Tensor, _: Sizes<'_>) -> Option<Tensor> {
    tensor.clone().reshaped(&[1, tensor.weights()])?.decoded()
}

/// Mamba-2 stores the logarithms of its rates of decay.
pub fn decays(logarithms: Tensor, sizes: Sizes<'_>) -> Option<Tensor> {
    column(logarithms.mapped(Function::MinusExp)?, sizes)
}

/// A norm's gains, with a row for each group of heads.
pub fn by_group(gains: Tensor, sizes: Sizes<'_>) -> Option<Tensor> {
    let groups = sizes.get("ssm.group_count")?;
    gains.clone().reshaped(&[gains.weights() / groups, groups])?.decoded()
}

/// For a convolution that has a bias too.
pub fn taps_or_bias(tensor: Tensor, sizes: Sizes<'_>) -> Option<Tensor> {
    if tensor.shape().len() == 1 { Some(tensor) } else { taps(tensor, sizes) }
}
