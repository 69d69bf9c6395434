//! What a caller asks to be released, and how.

use std::path::PathBuf;

use crate::forward::DeviceChoice;
use crate::quantize::NamedRecipe;

pub struct ReleaseOptions {
    pub model: PathBuf,
    pub folder: PathBuf,
    /// With none, those that suit the model's size.
    pub presets: Vec<NamedRecipe>,
    /// To judge on. With none, the model writes one.
    pub texts: Vec<PathBuf>,
    pub calibrates: bool,
    /// To calibrate on. By default, as many as suit the device.
    pub chunks: Option<usize>,
    /// The model's name on the Hub. By default, what its files tell.
    pub hub_id: Option<String>,
    /// A larger model is written in shards.
    pub most_file_bytes: u64,
    /// Whether files that no release made may be replaced.
    pub replaces: bool,
    pub device: DeviceChoice,
    pub dry_run: bool,
}
