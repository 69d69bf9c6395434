//! Quantizing a model: a [`Plan`] decides every tensor's type, size and place, and [`run`] carries it out.

pub mod budget;
mod calibrate;
mod choices;
mod choose;
pub mod digest;
mod feedback;
mod files;
mod guide;
mod keys;
mod layout;
mod mix;
mod outliers;
mod plan;
mod preset;
pub mod rules;
mod run;
pub mod saved_plan;
mod sensitivity;
mod stream;
mod transcode;

pub use calibrate::Calibration;
pub use choices::{Choices, Recipe, Split, TypeList};
pub use files::Output;

pub use keys::{KeyOverride, Provenance};
pub use plan::{Plan, PlannedTensor};
pub use preset::{Preset, PresetError};
pub use run::{Interrupted, Outcome, Settings, run};
pub use transcode::Loss;
