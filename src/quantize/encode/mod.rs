//! Turning weights into blocks. An [`Encoding`] says all that decides how, and is what streaming, calibration and the
//! pricing of a size target each run.

mod bias;
mod encoding;
mod feedback;
mod fitted;
mod site;
mod transcode;

pub use encoding::{EncoderSettings, Encoding};
pub use feedback::{ErrorFeedback, feedback_kind};
pub use fitted::{Fitting, PANEL_ROWS};
pub use site::{feedback_at, finite_diagonal};
pub use transcode::{Loss, Transcoder, in_memory};
