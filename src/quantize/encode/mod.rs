//! Turning weights into blocks. An [`Encoding`] says all that decides how, and is what streaming, calibration and the
//! pricing of a size target each run.

mod encoding;
mod feedback;
mod transcode;

pub use encoding::{EncoderSettings, Encoding};
pub use feedback::{ErrorFeedback, damping};
pub use transcode::{Loss, Transcoder};
