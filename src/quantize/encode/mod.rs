//! Turning weights into blocks with no text to round against. An [`Encoding`] says all that decides how, and is what the
//! writer, a trial of first tokens and the pricing of a size target each run.

mod bias;
mod encoding;
mod transcode;

pub use encoding::{EncoderSettings, Encoding};
pub use transcode::{Blocks, Loss, Transcoder, in_memory};
