//! The encoder that the IQ1, IQ2 and IQ3 formats share. A format supplies a [`Scheme`].

mod fit;
mod layout;
mod recode;
mod round;
mod scan;
mod scheme;

pub use fit::encode_blocks;
pub use layout::{Part, field};
pub use scan::Codebook;
pub use scheme::{BLOCK, HasScheme, RUN, Scheme, Signing};
