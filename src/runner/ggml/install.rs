//! Finding ggml's libraries and llama.cpp's programs in a folder.

use std::collections::BTreeMap;
use std::env::consts::{DLL_EXTENSION, EXE_SUFFIX};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::patience::Patience;
use crate::error::{Context, Result, error};
use crate::runner::launch::Launch;

/// Where installs and builds keep them.
const PLACES: [&str; 6] = ["", "lib", "bin", "lib64", "build/bin", "Library/bin"];

/// Beside a folder of libraries, or below that of a build.
const PROGRAM_PLACES: [&str; 5] = ["", "bin", "../bin", "build/bin", "Library/bin"];

pub struct Installation {
    pub base: PathBuf,
    /// By what follows `ggml-` in their names, as `vulkan` or `cpu-haswell`.
    libraries: BTreeMap<String, PathBuf>,
}

impl Installation {
    pub fn find(folder: &Path) -> Result<Self> {
        folder.read_dir().with_context(|| folder.display().to_string())?;
        // Given `bin/`, the base library may be in the `lib/` beside it, and the other way round.
        let is_half = folder.file_name().is_some_and(|name| name == "bin" || name == "lib");
        let places = PLACES.iter().chain(if is_half { &["../lib", "../bin"][..] } else { &[] });
        let mut libraries = BTreeMap::new();
        for entry in places.filter_map(|place| folder.join(place).read_dir().ok()).flatten().flatten() {
            let file = entry.file_name().to_string_lossy().into_owned();
            let name = file.trim_start_matches("lib").strip_prefix("ggml-").and_then(|rest| rest.split_once('.'));
            // Plug-ins end in `.so` on macOS too.
            let is_library = |ending: &str| ending.split('.').any(|part| part == DLL_EXTENSION || part == "so");
            if let Some((name, _)) = name.filter(|(_, ending)| is_library(ending)) {
                libraries.entry(name.to_owned()).or_insert(std::path::absolute(entry.path())?);
            }
        }
        let base = libraries.remove("base").ok_or_else(|| {
            let advice = "name the folder of a llama.cpp that was built with shared libraries";
            error!(Invalid, "{} has no ggml-base library; {advice}", folder.display())
        })?;
        Ok(Self { base, libraries })
    }

    pub fn backends(&self) -> Vec<String> {
        let mut names: Vec<_> = self.libraries.keys().map(|name| backend_of(name).to_owned()).collect();
        names.dedup();
        names
    }

    /// A back end may have a library for each generation of processors.
    pub fn libraries_of(&self, backend: &str) -> impl Iterator<Item = &PathBuf> {
        self.libraries.iter().filter(move |(name, _)| backend_of(name) == backend).map(|(_, path)| path)
    }
}

fn backend_of(library: &str) -> &str {
    library.split_once('-').map_or(library, |(backend, _)| backend)
}

/// With no arguments yet, and no time limit, since how long it should take depends on the model.
pub fn program(folder: &Path, name: &str, patience: Patience) -> Result<Launch> {
    let mut paths = PROGRAM_PLACES.iter().map(|place| folder.join(place).join(format!("{name}{EXE_SUFFIX}")));
    let path = paths.find(|path| path.is_file()).ok_or_else(|| error!(Invalid, "it has no {name}"))?;
    let (patience, environment) = (Patience { timeout: Duration::MAX, ..patience }, vec![no_backtrace()]);
    Ok(Launch { program: std::path::absolute(path)?, arguments: Vec::new(), folder: None, environment, patience })
}

/// Or ggml would start a debugger for each failed assertion.
pub fn no_backtrace() -> (&'static str, String) {
    ("GGML_NO_BACKTRACE", "1".into())
}
