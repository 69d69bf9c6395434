//! Finding ggml's libraries in a folder.

use std::collections::BTreeMap;
use std::env::consts::DLL_EXTENSION;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result, error};

/// Where installs and builds keep them.
const PLACES: [&str; 6] = ["", "lib", "bin", "lib64", "build/bin", "Library/bin"];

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
