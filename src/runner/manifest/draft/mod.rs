//! The manifests that a shader could have. What its names leave open is a question with some answers, the likeliest first.

mod names;
mod questions;
mod text;

pub use questions::{Answers, Draft};
pub use text::{Remarks, Text};
