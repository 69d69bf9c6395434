//! What a run's outputs are called.

use std::path::{Path, PathBuf};

use crate::error::{Result, bail};
use crate::import;
use crate::model::shards;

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

/// The paths of `count` shards, in place of the one file at `path`.
pub fn shard_paths(path: &Path, count: usize) -> Vec<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let prefix = shards::parse_name(&name).map_or_else(|| without_suffix(&name, &[".gguf"]), |(prefix, ..)| prefix);
    (1..=count as u64).map(|number| path.with_file_name(shards::name(prefix, number, count as u64))).collect()
}

/// Drops whichever of the lower-case `suffixes` ends `name`, in any letter case.
fn without_suffix<'a>(name: &'a str, suffixes: &[&str]) -> &'a str {
    let lower = name.to_ascii_lowercase();
    &name[..suffixes.iter().find_map(|suffix| lower.strip_suffix(suffix)).map_or(name.len(), str::len)]
}
