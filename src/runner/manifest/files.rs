//! Finding manifests in a folder, and joining one to the files that it extends.

use std::fs;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::schema::Manifest;
use crate::base::monitor::Monitor;
use crate::base::user_file;
use crate::error::{Context, Result, bail, ensure};

const SHADER_EXTENSIONS: [&str; 4] = ["wgsl", "comp", "glsl", "spv"];
/// A file with none of these is for some other tool.
#[rustfmt::skip]
const TELLING_KEYS: &[&str] = &[
    "shader", "command", "pass", "extends", "op", "format", "bindings", "params", "workgroups", "defines", "constants", "shapes",
    "precision", "expect_fail", "skip", "robust_reads", "zeroed_workgroup_memory", "min_subgroup_size", "max_subgroup_size",
];
/// Those of both files hold.
const LISTS_OF_RULES: [&str; 2] = ["skip", "expect_fail"];

pub fn is_shader(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| SHADER_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

/// The manifests that some files and folders stand for. A file that is only settings for others among them is none.
pub fn manifests_at(paths: &[PathBuf], monitor: &dyn Monitor) -> Result<Vec<PathBuf>> {
    let files = paths.iter().map(|path| files_at(path, monitor)).collect::<Result<Vec<_>>>()?.concat();
    let (mut wholes, mut extended) = (Vec::new(), Vec::new());
    for file in &files {
        let mut sources = Vec::new();
        wholes.push(joined(file, &user_file::read_text(file)?, &mut sources)?);
        extended.extend(sources.split_off(1));
    }
    let is_kernel = |(file, whole): &(PathBuf, Table)| is_complete(whole) || !extended.contains(file);
    Ok(files.into_iter().zip(wholes).filter(is_kernel).map(|(file, _)| file).collect())
}

fn files_at(path: &Path, monitor: &dyn Monitor) -> Result<Vec<PathBuf>> {
    if is_shader(path) && path.is_file() {
        bail!(
            Invalid + DraftManifest,
            "{} is a shader, and qtool needs a manifest that says how to call it",
            path.display()
        );
    }
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut manifests = Vec::new();
    for file in entries(path)?.into_iter().filter(|entry| user_file::is_toml(entry)) {
        if user_file::read_toml::<Table>(&file)?.keys().any(|key| TELLING_KEYS.contains(&key.as_str())) {
            manifests.push(file);
        } else {
            monitor.warn(&format!("{} is left out, since it is no manifest", file.display()));
        }
    }
    ensure!(!manifests.is_empty(), Invalid + DraftManifest, "{} has no manifests", path.display());
    Ok(manifests)
}

/// The shaders in a folder. There are none in a file.
pub fn shaders_in(path: &Path) -> Vec<PathBuf> {
    entries(path).unwrap_or_default().into_iter().filter(|entry| is_shader(entry)).collect()
}

fn entries(path: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.context(path.display())?;
    // Editors and macOS leave hidden files beside the real ones.
    entries.retain(|entry| !entry.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
    entries.sort();
    Ok(entries)
}

/// Whether it is a kernel by itself, and not only settings for others.
fn is_complete(table: &Table) -> bool {
    let has = |key| table.contains_key(key);
    has("op")
        && has("format")
        && (has("command") || has("pass") || has("shader") && has("bindings") && has("workgroups"))
}

/// The manifest with this text, and the files that it is made of.
pub fn parse(path: &Path, text: &str) -> Result<(Manifest, Vec<PathBuf>)> {
    let mut files = Vec::new();
    let mut manifest: Manifest = joined(path, text, &mut files)?.try_into().context(path.display())?;
    manifest.complete();
    Ok((manifest, files))
}

fn joined(path: &Path, text: &str, files: &mut Vec<PathBuf>) -> Result<Table> {
    ensure!(!files.iter().any(|file| file == path), Invalid, "{} extends itself", path.display());
    files.push(path.to_owned());
    // Each file is checked by itself, so that a mistake is shown at its line.
    let Manifest { extends, .. } = toml::from_str(text).context(path.display())?;
    let own: Table = toml::from_str(text).context(path.display())?;
    let Some(name) = extends else { return Ok(own) };
    let name = name.trim_start_matches("./");
    ensure!(
        Path::new(name).file_name() == Some(name.as_ref()),
        Invalid,
        "{}: `extends` must name a file in the same folder, so that the paths in both mean the same",
        path.display()
    );
    let base = path.with_file_name(name);
    let mut all = joined(&base, &user_file::read_text(&base).context(path.display())?, files)?;
    all.remove("name");
    for (key, value) in own {
        let value = match (all.remove(&key), value) {
            (Some(shared), own) if LISTS_OF_RULES.contains(&key.as_str()) => {
                Value::Array([as_list(own), as_list(shared)].concat())
            }
            // Two definitions of a format do not make a third.
            (Some(Value::Table(shared)), Value::Table(own)) if !key.ends_with("format") => {
                Value::Table(shared.into_iter().chain(own).collect())
            }
            (_, own) => own,
        };
        all.insert(key, value);
    }
    Ok(all)
}

fn as_list(value: Value) -> Vec<Value> {
    if let Value::Array(values) = value { values } else { vec![value] }
}
