//! What importing a model and importing an adapter share.

use std::path::Path;

use crate::model::Model;

pub struct Imported {
    pub model: Model,
    /// What the user should know about the import.
    pub warnings: Vec<String>,
    /// The modules that are left out of a text model because they make its projector, which qtool can import too.
    pub in_projector: Vec<String>,
}

impl Imported {
    pub fn new(model: Model, warnings: Vec<String>) -> Self {
        Self { model, warnings, in_projector: Vec::new() }
    }
}

pub fn folder_of(path: &Path) -> &Path {
    if path.is_dir() { path } else { path.parent().unwrap_or(Path::new("")) }
}
