//! What a run's outputs are called.

use std::path::{Path, PathBuf};

use crate::error::{Result, bail};
use crate::import;
use crate::model::{is_remote, shards};
use crate::text::without_suffix;

/// Where the output for each of `labels` goes, before any shard's number. `output` is a file or a folder.
pub fn output_paths(input: &Path, output: Option<&Path>, labels: &[String]) -> Result<Vec<PathBuf>> {
    let (beside_input, stem) = home_of(input);
    let folder = match output {
        Some(out) if out.is_dir() || out.to_string_lossy().ends_with(std::path::is_separator) => out,
        Some(out) if labels.len() == 1 => return Ok(vec![out.to_owned()]),
        Some(out) if out.exists() || out.extension().is_some_and(|end| end.eq_ignore_ascii_case("gguf")) => {
            bail!(Invalid, "several presets or sizes need a folder to go in, and {} is a file's name", out.display())
        }
        Some(out) => out,
        None => &beside_input,
    };
    Ok(labels.iter().map(|label| folder.join(format!("{stem}-{label}.gguf"))).collect())
}

/// The folder beside the input, and what the default names start with.
fn home_of(input: &Path) -> (PathBuf, String) {
    let name = input.file_name().unwrap_or_default().to_string_lossy();
    let folder =
        input.parent().filter(|_| input.file_name().is_some()).map_or_else(|| input.join(".."), Path::to_owned);
    let folder = if is_remote(input) { PathBuf::new() } else { folder };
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
