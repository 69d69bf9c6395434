//! Writing plans to their files. A tensor is copied, encoded on the way, or taken from the blocks that its plan has.

mod digest;
mod existing;
mod files;
mod pieces;
mod stream;
mod writer;

pub use digest::input_digest;
pub use files::{FileState, OpenFiles, Output};
pub use writer::Writer;
