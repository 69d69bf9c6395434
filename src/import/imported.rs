//! What importing a model and importing an adapter share.

use std::path::Path;

use crate::model::Model;

pub struct Imported {
    pub model: Model,
    /// What the user should know about the import.
    pub warnings: Vec<String>,
}

pub fn folder_of(path: &Path) -> &Path {
    if path.is_dir() { path } else { path.parent().unwrap_or(Path::new("")) }
}
