//! The flag with which `inspect` and `eval` take a build of llama.cpp.

use std::path::Path;
use std::time::Duration;

use super::signals;
use crate::base::patience::Patience;
use crate::error::Result;
use crate::runner::ggml::Target;

/// For one answer from its library.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Its types are in the registry from then on.
pub fn open(folder: Option<&Path>) -> Result<Option<(Target, Patience)>> {
    let patience = Patience { timeout: TIMEOUT, is_interrupted: signals::has_come };
    folder.map(|folder| Ok((Target::open(folder, patience)?, patience))).transpose()
}
