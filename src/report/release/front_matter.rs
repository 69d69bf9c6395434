//! The keys at the head of a model card, by which the Hub files a repository.

use serde_json::Value as Json;

use crate::base::text::{distinct, printable};
use crate::model::hub;
use crate::release::Source;

/// These tags of the source's say what files it has, and would be false of a release.
const FORMATS: [&str; 9] =
    ["transformers", "safetensors", "pytorch", "tf", "jax", "onnx", "transformers.js", "openvino", "mlx"];

/// The model's name on the Hub or, if that is not known, its own. None if the Hub would refuse it.
pub fn base_model(source: &Source) -> Option<&str> {
    Some(source.hub_id.as_deref().unwrap_or(&source.name)).filter(|name| hub::is_repository(name))
}

pub fn of(source: &Source, is_calibrated: bool) -> Vec<(&'static str, Json)> {
    let (metadata, base_model) = (source.model.metadata(), base_model(source));
    let text = |key: &str| metadata.text(key).map(|text| printable(text.as_bytes()));
    let list = |key: &str| {
        Vec::from_iter(metadata.array(key).into_iter().flat_map(|it| it.texts()).map(|it| printable(it.as_bytes())))
    };
    let licence = text("general.license").map(|all| match Vec::from_iter(all.split(','))[..] {
        [only] => Json::from(only),
        ref several => several.into(),
    });
    // A link to a file beside the source's card would lead nowhere from this one.
    let link = text("general.license.link").and_then(|link| match &source.hub_id {
        _ if link.contains("://") => Some(link),
        Some(id) => Some(format!("{}/{id}/blob/main/{}", hub::HUB, link.trim_start_matches("./"))),
        None => None,
    });
    let task = if source.projector.is_some() { "image-text-to-text" } else { "text-generation" };
    let own = ["gguf", "qtool"].into_iter().chain(is_calibrated.then_some("imatrix")).map(str::to_owned);
    let inherited = list("general.tags").into_iter().filter(|tag| !FORMATS.contains(&tag.as_str()) && tag != task);

    let keys = [
        ("base_model", base_model.map(Json::from)),
        ("base_model_relation", base_model.map(|_| "quantized".into())),
        ("license", licence),
        ("license_name", text("general.license.name").map(Json::from)),
        ("license_link", link.map(Json::from)),
        ("language", Some(list("general.languages")).filter(|all| !all.is_empty()).map(Json::from)),
        ("pipeline_tag", Some(task.into())),
        ("tags", Some(distinct(own.chain(inherited)).into())),
    ];
    keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}
