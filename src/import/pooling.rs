//! What makes a checkpoint an embedding model: its pooling, and attention that sees both ways.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value as Json;

use crate::arch::Conversion;
use crate::error::{Context, Result, bail, ensure, error};
use crate::model::{Value, json};

const MODULES: &str = "modules.json";
const SETTINGS: &str = "embedding_config.json";
pub const FILES: [&str; 2] = [MODULES, SETTINGS];

/// Each kind's name in sentence-transformers, the flag that it had before, and llama.cpp's number.
const KINDS: [(&str, &str, u32); 3] = [
    ("mean", "pooling_mode_mean_tokens", 1),
    ("cls", "pooling_mode_cls_token", 2),
    ("lasttoken", "pooling_mode_lasttoken", 3),
];

/// A step of a sentence-transformers pipeline.
#[derive(Deserialize)]
struct Module {
    #[serde(rename = "type")]
    class: String,
    path: String,
}

/// Returns whether the model is for embeddings.
pub fn write_keys(folder: &Path, conversion: &mut Conversion) -> Result<bool> {
    let sees_both_ways =
        conversion.flag("is_causal")? == Some(false) || conversion.config["use_bidirectional_attention"] == true;
    if sees_both_ways {
        conversion.set("attention.causal", Value::Bool(false));
    }
    let settings: Json = json::read_if_present(&folder.join(SETTINGS))?.unwrap_or_default();
    let mut pooling = match &settings["pooling"] {
        Json::Null => None,
        kind if kind == "last_token" => Some(KINDS[2].2),
        other => bail!(Unsupported, "{SETTINGS}: pooling is {other}, and qtool knows only \"last_token\""),
    };
    for Module { class, path } in json::read_if_present::<Vec<Module>>(&folder.join(MODULES))?.into_iter().flatten() {
        match class.rsplit('.').next() {
            Some("Transformer" | "Normalize") => {}
            Some("Pooling") => pooling = Some(pooling_in(folder, &path).context(MODULES)?),
            _ => bail!(Unsupported, "{MODULES}: the module {class:?} changes the embeddings, and is not converted"),
        }
    }
    pooling.inspect(|&kind| conversion.set("pooling_type", Value::U32(kind)));
    Ok(sees_both_ways || pooling.is_some())
}

fn pooling_in(folder: &Path, module: &str) -> Result<u32> {
    ensure!(Path::new(module).file_name() == Some(module.as_ref()), Damaged, "{module:?} is not a folder beside it");
    let settings: Json = json::read(&folder.join(module).join("config.json"))?;
    let entries = settings.as_object().into_iter().flatten();
    let flags = entries.filter(|(name, value)| name.starts_with("pooling_mode_") && **value == true).count();
    let kind = KINDS.iter().find(|(name, flag, _)| settings["pooling_mode"] == *name || settings[flag] == true);
    match kind {
        Some((.., number)) if flags <= 1 => Ok(*number),
        _ => Err(error!(Unsupported, "the pooling_mode of {module:?} is not just one of mean, cls and lasttoken")),
    }
}
