//! Weight formats: the registry, and a codec for each family. No files and no GPU.
//!
//! ```
//! use qtool::format::{Effort, Format};
//!
//! let format = Format::by_name("Q4_K")?;
//! let weights: Vec<f32> = (0..256).map(|i| (i as f32).sin()).collect();
//!
//! let mut blocks = vec![0; format.block_bytes()];
//! format.encode(&weights, None, Effort::Normal, &mut blocks)?;
//!
//! let mut decoded = vec![0.0; 256];
//! format.decode(&blocks, &mut decoded)?;
//! assert!(weights.iter().zip(&decoded).all(|(x, y)| (x - y).abs() < 0.1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bits;
mod cache_check;
pub(crate) mod cache_rule;
pub(crate) mod codebook;
mod codec;
mod descriptor;
mod family;
pub(crate) mod fields;
pub(crate) mod foreign;
pub(crate) mod measure;
pub(crate) mod product;
pub(crate) mod registry;
pub(crate) mod runtime;
pub(crate) mod sample;
pub(crate) mod scalar_grid;
mod search;
pub(crate) mod shader;
pub(crate) mod simd;
#[cfg(test)]
mod tests;

pub use crate::base::names::UnknownName;
pub use codec::{Effort, Encoded};
pub use descriptor::{CodecError, Format};
