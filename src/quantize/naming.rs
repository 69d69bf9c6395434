//! What a run's outputs are called.

use std::path::{Path, PathBuf};

use super::options::{Contents, QuantizeOptions};
use super::plan::Preset;
use crate::base::text::{distinct, without_suffix};
use crate::error::{Result, bail};
use crate::import;
use crate::model::{is_remote, shards};

/// Where one output goes, before any shard's number.
pub struct OutputName {
    /// Without the type, if that is still to be added.
    pub path: PathBuf,
    /// Hubs and launchers pick a file by the type in its name. A size target's is known only once it is planned.
    takes_type: bool,
}

impl OutputName {
    /// One for each of `labels`.
    pub fn all(options: &QuantizeOptions, labels: &[String], are_sizes: bool) -> Result<Vec<Self>> {
        let (beside_input, mut stem) = (home_of(&options.input).0, default_stem(&options.input, options.contents));
        stem.extend(options.adapters.iter().map(|(path, _)| format!("-{}", import::adapter::name_of(path))));
        let folder = match options.output.as_deref() {
            Some(out) if out.is_dir() || out.to_string_lossy().ends_with(std::path::is_separator) => out,
            Some(out) if labels.len() == 1 => return Ok(vec![Self { path: out.to_owned(), takes_type: false }]),
            Some(out) if out.exists() || out.extension().is_some_and(|end| end.eq_ignore_ascii_case("gguf")) => {
                bail!(
                    Invalid,
                    "several presets or sizes need a folder to go in, and {} is a file's name",
                    out.display()
                )
            }
            Some(out) => out,
            None => &beside_input,
        };
        let name = |label| Self { path: folder.join(format!("{stem}-{label}.gguf")), takes_type: are_sizes };
        Ok(labels.iter().map(name).collect())
    }

    pub fn with_type(&self, name: &str) -> PathBuf {
        let stem = self.path.file_stem().unwrap_or_default().to_string_lossy();
        if self.takes_type {
            self.path.with_file_name(format!("{stem}-{}.gguf", name.to_uppercase()))
        } else {
            self.path.clone()
        }
    }

    /// Every path that the output could get.
    pub fn candidates(&self) -> Vec<PathBuf> {
        distinct(Preset::all().iter().map(|preset| self.with_type(preset.name())))
    }
}

/// What a default name has before its preset.
pub fn default_stem(input: &Path, contents: Contents) -> String {
    let (_, stem) = home_of(input);
    if stem.starts_with(contents.prefix()) { stem } else { format!("{}{stem}", contents.prefix()) }
}

/// The folder beside the input, and what the default names start with.
fn home_of(input: &Path) -> (PathBuf, String) {
    let name = input.file_name().unwrap_or_default().to_string_lossy();
    let folder = match input.parent() {
        _ if is_remote(input) => PathBuf::new(),
        Some(parent) if input.file_name().is_some() => parent.to_owned(),
        _ => input.join(".."),
    };
    let stem = shards::parse_name(&name)
        .map_or_else(|| without_suffix(&name, &[".gguf", ".safetensors"]), |(prefix, ..)| prefix);
    let checkpoint = match input.is_dir() {
        true => import::name_of(input),
        // Every checkpoint's files have the same names, so the folder's says more.
        false if name.starts_with("model") && name.contains(".safetensors") => import::name_of(&folder),
        false => None,
    };
    (folder, without_suffix(checkpoint.as_deref().unwrap_or(stem), &["-f32", "-f16", "-bf16"]).to_owned())
}
