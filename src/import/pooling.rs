//! What makes a checkpoint an embedding model: its pooling, the layers after that, and attention that sees both ways.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value as Json;

use crate::arch::{Conversion, pooling_type};
use crate::error::{Context, Result, bail, ensure, error};
use crate::model::{Metadata, Model, Value, json};

const MODULES: &str = "modules.json";
const SETTINGS: &str = "embedding_config.json";
const DENSE_STEMS: [&str; 2] = ["dense_2", "dense_3"];
pub const FILES: [&str; 2] = [MODULES, SETTINGS];

/// Each kind's name in sentence-transformers, the flag that it had before, and llama.cpp's number.
const KINDS: [(&str, &str, u32); 3] = [
    ("mean", "pooling_mode_mean_tokens", pooling_type::MEAN),
    ("cls", "pooling_mode_cls_token", pooling_type::FIRST),
    ("lasttoken", "pooling_mode_lasttoken", pooling_type::LAST),
];

/// A step of a sentence-transformers pipeline.
#[derive(Deserialize)]
struct Module {
    #[serde(rename = "type")]
    class: String,
    path: String,
}

pub struct Pooling {
    pub is_for_embeddings: bool,
    /// Each has one matrix, under its name in the GGUF.
    pub dense_layers: Vec<Model>,
}

impl Pooling {
    pub fn convert(folder: &Path, conversion: &mut Conversion) -> Result<Self> {
        if conversion.flag("is_causal")? == Some(false) || conversion.config["use_bidirectional_attention"] == true {
            conversion.set("attention.causal", Value::Bool(false));
        }
        let settings: Json = json::read_if_present(&folder.join(SETTINGS))?.unwrap_or_default();
        let mut pooling = match &settings["pooling"] {
            Json::Null => None,
            kind if kind == "last_token" => Some(pooling_type::LAST),
            other => bail!(Unsupported, "{SETTINGS}: pooling is {other}, and qtool knows only \"last_token\""),
        };
        let (architecture, mut dense_layers) = (conversion.metadata.architecture().to_owned(), Vec::new());
        for Module { class, path } in json::read_if_present::<Vec<Module>>(&folder.join(MODULES))?.into_iter().flatten()
        {
            let own_folder = || {
                ensure!(
                    Path::new(&path).file_name() == Some(path.as_ref()),
                    Damaged,
                    "{path:?} is not a folder beside it"
                );
                Ok(folder.join(&path))
            };
            match (class.rsplit('.').next(), DENSE_STEMS.get(dense_layers.len())) {
                (Some("Transformer" | "Normalize"), _) => {}
                (Some("Pooling"), _) => pooling = Some(own_folder().and_then(|own| pooling_in(&own)).context(MODULES)?),
                (Some("Dense"), Some(stem)) if architecture == "gemma-embedding" => {
                    dense_layers
                        .push(own_folder().and_then(|own| dense_layer(&own, stem, conversion)).context(MODULES)?);
                }
                _ => bail!(Unsupported, "{MODULES}: the module {class:?} changes the embeddings, and is not converted"),
            }
        }
        ensure!(
            dense_layers.len() != 1,
            Unsupported,
            "{MODULES}: it has one Dense module, and llama.cpp takes two or none"
        );
        pooling.inspect(|&kind| conversion.set("pooling_type", Value::U32(kind)));
        let sees_both_ways = conversion.metadata.get(&format!("{architecture}.attention.causal")).is_some();
        Ok(Self { is_for_embeddings: sees_both_ways || pooling.is_some(), dense_layers })
    }
}

/// llama.cpp has only a product there, with no bias or activation.
fn dense_layer(folder: &Path, stem: &str, conversion: &mut Conversion) -> Result<Model> {
    let (settings, module): (Json, _) =
        (json::read(&folder.join("config.json"))?, Model::open(folder.join("model.safetensors"))?);
    let is_linear = settings["activation_function"].as_str().is_some_and(|name| name.ends_with(".Identity"));
    let ([matrix], true) = (module.tensors(), is_linear) else {
        bail!(Unsupported, "{} has a bias or an activation, which llama.cpp's Dense layers do not", folder.display());
    };
    for (end, size) in [("in", matrix.row_length()), ("out", matrix.rows())] {
        conversion.set(&format!("{stem}_feat_{end}"), Value::U32(size as u32));
    }
    Ok(module.derive(Metadata::default(), vec![matrix.clone().renamed(&format!("{stem}.weight"))]))
}

fn pooling_in(folder: &Path) -> Result<u32> {
    let settings: Json = json::read(&folder.join("config.json"))?;
    let entries = settings.as_object().into_iter().flatten();
    let flags = entries.filter(|(name, value)| name.starts_with("pooling_mode_") && **value == true).count();
    let kind = KINDS.iter().find(|(name, flag, _)| settings["pooling_mode"] == *name || settings[flag] == true);
    match kind {
        Some((.., number)) if flags <= 1 => Ok(*number),
        _ => Err(error!(
            Unsupported,
            "the pooling_mode of {} is not just one of mean, cls and lasttoken",
            folder.display()
        )),
    }
}
