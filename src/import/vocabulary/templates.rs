//! Chat templates, from each place where transformers has kept them.

use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use crate::base::user_file;
use crate::error::{Context, Result, bail, ensure};
use crate::model::{Metadata, Value, json, sniff};

pub const SETTINGS: &str = "tokenizer_config.json";
pub const JINJA: &str = "chat_template.jinja";
pub const JSON: &str = "chat_template.json";
const OTHERS: &str = "additional_chat_templates";

const KEY: &str = "tokenizer.chat_template";
const DEFAULT: &str = "default";

pub fn write_keys(folder: &Path, settings: &Json, metadata: &mut Metadata) -> Result<()> {
    // Of two with one name, the later decides.
    let mut templates = listed(&settings["chat_template"]).context(SETTINGS)?;
    if folder.join(JINJA).exists() {
        templates.push((DEFAULT.into(), read(&folder.join(JINJA))?));
    } else if let Some(file) = json::read_if_present::<Json>(&folder.join(JSON))? {
        templates.extend(listed(&file["chat_template"]).context(JSON)?);
    }
    for path in other_files(folder) {
        templates.push((path.file_stem().unwrap_or_default().to_string_lossy().into(), read(&path)?));
    }

    let mut names = Vec::new();
    for (name, template) in templates {
        let name = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        metadata.set(&if name == DEFAULT { KEY.into() } else { format!("{KEY}.{name}") }, template.as_str().into());
        if name != DEFAULT && !names.contains(&name) {
            names.push(name);
        }
    }
    if !names.is_empty() {
        metadata.set("tokenizer.chat_templates", Value::array(names.iter().map(|name| name.as_str().into())));
    }
    Ok(())
}

/// Names and templates, from one template or a list of them.
fn listed(templates: &Json) -> Result<Vec<(String, String)>> {
    let named = |entry: &Json| match (entry["name"].as_str(), entry["template"].as_str()) {
        (Some(name), Some(template)) => Ok((name.into(), template.into())),
        _ => bail!(Damaged, "an entry of chat_template has no name or no template"),
    };
    match templates {
        Json::Null => Ok(Vec::new()),
        Json::String(template) => Ok(vec![(DEFAULT.into(), template.clone())]),
        Json::Array(entries) => entries.iter().map(named).collect(),
        _ => bail!(Damaged, "chat_template is neither a template nor a list of them"),
    }
}

fn other_files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.join(OTHERS).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    // macOS leaves a hidden file of the same extension beside each one that it copies.
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let mut files: Vec<_> =
        entries.filter(|path| path.extension() == Some("jinja".as_ref()) && !is_hidden(path)).collect();
    files.sort();
    files
}

fn read(path: &Path) -> Result<String> {
    let (name, bytes) = (path.file_name().unwrap_or_default().display(), user_file::read(path)?);
    let text = user_file::decode(&bytes).context(&name)?;
    ensure!(!text.trim().is_empty(), Damaged, "{name} is empty; download it again, or remove it");
    let is_template = (text.contains("{{") || text.contains("{%")) && !sniff::is_html(&bytes);
    ensure!(is_template, Damaged, "{name} is not a Jinja template, but {}", sniff::describe(&bytes));
    Ok(text.replace("\r\n", "\n"))
}
