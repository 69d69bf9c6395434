//! The `general.` keys: what the model card and the model's name say of it, and its default sampling.

use std::path::Path;

use regex::Regex;
use serde_json::{Value as Json, json};

use super::imported::folder_of;
use crate::arch::Conversion;
use crate::arch::roles::is_routed;
use crate::error::{Result, bail};
use crate::model::safetensors::CONFIG;
use crate::model::{Metadata, Model, Tensor, Value, hub, json};

pub const CARD: &str = "README.md";
pub const GENERATION: &str = "generation_config.json";
pub const FILES: [&str; 2] = [CARD, GENERATION];

const HUB: &str = "https://huggingface.co/";

/// A key, and the card's names for it in order of precedence.
const CARD_TEXTS: &[(&str, &[&str])] = &[
    ("name", &["name", "model_name"]),
    ("author", &["author", "model_author", "model_creator"]),
    ("version", &["version", "model_version"]),
    ("organization", &["organization", "model_organization"]),
    ("description", &["description", "model_description"]),
    ("finetune", &["finetune", "model_finetune"]),
    ("basename", &["basename", "model_basename", "model_type"]),
    ("size_label", &["size_label", "model_size_label"]),
    ("source.url", &["url", "model_url"]),
    ("source.doi", &["doi", "model_doi"]),
    ("source.uuid", &["uuid", "model_uuid"]),
    ("source.repo_url", &["repo_url", "model_repo_url"]),
    ("license", &["license"]),
    ("license.name", &["license_name"]),
    ("license.link", &["license_link"]),
];

/// A key, the config's names for it, and whether it is an integer.
const SAMPLING: &[(&str, &[&str], bool)] = &[
    ("top_k", &["top_k"], true),
    ("top_p", &["top_p"], false),
    ("min_p", &["min_p"], false),
    ("xtc_probability", &["xtc_probability"], false),
    ("xtc_threshold", &["xtc_threshold"], false),
    ("temp", &["temperature"], false),
    ("penalty_last_n", &["penalty_last_n"], true),
    ("penalty_repeat", &["penalty_repeat", "repetition_penalty"], false),
    ("mirostat", &["mirostat"], true),
    ("mirostat_tau", &["mirostat_tau"], false),
    ("mirostat_eta", &["mirostat_eta"], false),
];

pub fn write_keys(folder: &Path, tensors: &[Tensor], conversion: &mut Conversion) -> Result<()> {
    let card = front_matter(folder, &mut conversion.warnings)?;
    let (metadata, weights) = (&mut conversion.metadata, tensors.iter().map(Tensor::weights).sum::<u64>() as f64);
    metadata.set("general.type", "model".into());
    for (key, names) in CARD_TEXTS {
        let texts = names.iter().map(|name| texts(&card[name])).find(|texts| !texts.is_empty());
        fill(metadata, key, texts.map(|texts| texts.join(",")));
    }
    fill(metadata, "name", name_of(folder));
    let origin = conversion.config["_name_or_path"].as_str().filter(|id| id.matches('/').count() <= 1);
    for id in origin.map(str::to_owned).into_iter().chain(name_of(folder)) {
        let parts = NameParts::of(&id, weights);
        fill(metadata, "organization", parts.organization.map(title));
        for (key, part) in ["basename", "finetune", "version", "size_label"].into_iter().zip(parts.by_role) {
            fill(metadata, key, part);
        }
    }
    fill(metadata, "size_label", Some(size_label(tensors)));

    for (key, names) in [("tags", ["tags", "pipeline_tag"]), ("languages", ["languages", "language"])] {
        let all: Vec<_> = names.iter().flat_map(|name| texts(&card[name])).collect();
        if !all.is_empty() {
            metadata.set(&format!("general.{key}"), Value::array(all.iter().map(|text| text.as_str().into())));
        }
    }
    for (key, names) in [("base_model", ["base_model", "base_models"]), ("dataset", ["datasets", "dataset"])] {
        write_sources(metadata, key, &names.iter().flat_map(|name| texts(&card[name])).collect::<Vec<_>>(), weights);
    }
    write_sampling(&json::read_if_present(&folder.join(GENERATION))?.unwrap_or_default(), metadata)
}

/// Sets a key unless it is set already.
fn fill(metadata: &mut Metadata, key: &str, text: Option<String>) {
    let key = format!("general.{key}");
    if let Some(text) = text.filter(|text| !text.is_empty() && metadata.get(&key).is_none()) {
        metadata.set(&key, text.as_str().into());
    }
}

/// A card changes nothing that the model computes, so one that cannot be read is only a warning.
fn front_matter(folder: &Path, warnings: &mut Vec<String>) -> Result<Json> {
    let card = if folder.join(CARD).is_file() { json::read_text(&folder.join(CARD))? } else { String::new() };
    let mut lines = card.trim_start().lines().map(str::trim_end);
    if lines.next() != Some("---") {
        return Ok(Json::Null);
    }
    let yaml = lines.take_while(|line| *line != "---").collect::<Vec<_>>().join("\n").replace('\t', "  ");
    // Otherwise Norwegian, "no", would be false.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    Ok(serde_saphyr::from_str_with_options(&yaml, options).unwrap_or_else(|error| {
        let cause = crate::base::text::printable(error.to_string().as_bytes());
        warnings.push(format!("the licence and tags are left out, as the front matter of {CARD} is not YAML: {cause}"));
        json!({})
    }))
}

/// One value or a list of them, as text.
fn texts(value: &Json) -> Vec<String> {
    match value {
        Json::Array(values) => values.iter().flat_map(texts).collect(),
        Json::String(text) => vec![text.clone()],
        Json::Number(number) => vec![number.to_string()],
        _ => Vec::new(),
    }
}

/// The models or datasets that it was made from, each a URL or the hub's name for it.
fn write_sources(metadata: &mut Metadata, kind: &str, ids: &[String], weights: f64) {
    if !ids.is_empty() {
        metadata.set(&format!("general.{kind}.count"), Value::U32(ids.len() as u32));
    }
    for (index, id) in ids.iter().enumerate() {
        let mut set = |key: &str, text| fill(metadata, &format!("{kind}.{index}.{key}"), text);
        let on_hub = Some(id.trim_start_matches(HUB)).filter(|id| !id.contains("://"));
        if let Some(NameParts { organization, name, by_role: [_, _, version, _] }) =
            on_hub.map(|id| NameParts::of(id, weights))
        {
            set("name", Some(title(name)));
            set("version", version);
            set("organization", organization.map(title));
        }
        set("repo_url", on_hub.map_or(Some(id.clone()), |id| id.contains('/').then(|| format!("{HUB}{id}"))));
    }
}

fn write_sampling(generation: &Json, metadata: &mut Metadata) -> Result<()> {
    fill(metadata, "sampling.sequence", generation["sequence"].as_str().map(str::to_owned));
    for &(key, names, is_integer) in SAMPLING {
        let Some(name) = names.iter().find(|name| !generation[name].is_null()) else { continue };
        let value = match generation[name].as_f64() {
            Some(number) if !is_integer => Value::F32(number as f32),
            Some(number) if f64::from(number as i32) == number => Value::I32(number as i32),
            _ => bail!(Damaged, "{GENERATION}: {name} is {}, which is not a number of its kind", generation[name]),
        };
        metadata.set(&format!("general.sampling.{key}"), value);
    }
    Ok(())
}

/// A name such as `mistralai/Mistral-7B-Instruct-v0.3`, by GGUF's naming convention.
struct NameParts<'a> {
    organization: Option<&'a str>,
    name: &'a str,
    /// The base name, the fine-tune, the version and the size label.
    by_role: [Option<String>; 4],
}

impl<'a> NameParts<'a> {
    /// `weights` tells a size from a context length, such as `128k`.
    fn of(id: &'a str, weights: f64) -> Self {
        let pattern = |text: &str| Regex::new(&format!("(?i)^({text})$")).expect("the pattern is valid");
        let (version, format) = (pattern(r"(v|iter)?\d+(\.\d+)*"), pattern(r"i?q\d(_\w)*|b?fp?(16|32)"));
        let (size, finetune) = (pattern(r"(a|\d+x)?\d+(\.\d+)?[kmbt]"), pattern("chat|instruct|vision|lora"));
        let is_plausible = |word: &str| {
            let (number, unit) = word.split_at(word.len() - 1);
            let unit = 1000f64.powi(" kmbt".find(&unit.to_lowercase()).unwrap_or(0) as i32);
            number.parse::<f64>().ok().is_none_or(|number| (number * unit - weights).abs() <= weights * 7.0 / 8.0)
        };
        let (organization, name) = id.split_once('/').map_or((None, id), |(first, rest)| (Some(first), rest));
        let words: Vec<_> = name.split('-').filter(|word| !word.is_empty() && !name.contains(' ')).collect();
        let is_plain = |word: &str| word.starts_with(char::is_alphabetic) && !format.is_match(word);
        let leads = |(place, word): &(usize, &&str)| {
            version.is_match(word)
                || is_plain(word) && (*place == 0 || !size.is_match(word) && !finetune.is_match(word))
        };
        let mut leading = words.iter().enumerate().take_while(leads).count();
        if leading == words.len() {
            leading -= words.iter().rev().take_while(|word| version.is_match(word)).count();
        }
        let mut by_role = [words[..leading].join("-"), String::new(), String::new(), String::new()];
        for &word in words[leading..].iter().filter(|word| !format.is_match(word)) {
            let (role, word) = match () {
                () if version.is_match(word) => (2, word.into()),
                () if size.is_match(word) && is_plausible(word) => {
                    (3, word[..word.len() - 1].to_owned() + &word[word.len() - 1..].to_uppercase())
                }
                () => (1, word.into()),
            };
            by_role[role] += &format!("{}{word}", if by_role[role].is_empty() { "" } else { "-" });
        }
        // A name of one part is not known to follow the convention.
        let is_conventional = by_role[1..].iter().any(|part| !part.is_empty());
        let organization = organization.filter(|first| !first.starts_with('.'));
        Self {
            organization,
            name,
            by_role: by_role.map(|part| Some(part).filter(|part| is_conventional && !part.is_empty())),
        }
    }
}

/// With spaces for hyphens, and capitals on the words that have none.
fn title(name: &str) -> String {
    let word = |word: &str| {
        let is_number = word.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit());
        let stays = is_number || word.contains(char::is_uppercase);
        let mut is_start = true;
        let letter = |letter: char| {
            let starts = std::mem::replace(&mut is_start, !letter.is_alphabetic());
            if starts && !stays { letter.to_ascii_uppercase() } else { letter }
        };
        word.chars().map(letter).collect::<String>()
    };
    name.replace('-', " ").split_whitespace().map(word).collect::<Vec<_>>().join(" ")
}

/// `135M`, `7.2B`, or with experts `8x7.2B`, which counts one of them.
fn size_label(tensors: &[Tensor]) -> String {
    let experts_in =
        |tensor: &Tensor| if is_routed(&tensor.name()) { tensor.shape().last().copied().unwrap_or(1) } else { 1 };
    let weights = tensors.iter().map(|tensor| tensor.weights() / experts_in(tensor).max(1)).sum::<u64>() as f64;
    let (unit, letter) =
        [(1e12, 'T'), (1e9, 'B'), (1e6, 'M')].into_iter().find(|(unit, _)| weights > *unit).unwrap_or((1e3, 'K'));
    let experts = tensors.iter().map(experts_in).max().filter(|&experts| experts > 1);
    let decimals = usize::from(weights / unit < 9.5);
    format!("{}{:.decimals$}{letter}", experts.map(|experts| format!("{experts}x")).unwrap_or_default(), weights / unit)
}

/// The folder's name; in the hub's cache, where that is a hash, the repository's.
pub fn name_of(folder: &Path) -> Option<String> {
    let folder = folder.join(".").canonicalize().ok()?;
    let mut names = folder.iter().rev().map(|name| name.to_string_lossy());
    let own = names.next()?;
    let repository = names.next().filter(|parent| parent == "snapshots").and(names.next());
    Some(repository.as_deref().and_then(|name| name.rsplit("--").next()).unwrap_or(&own).to_owned())
}

/// What the Hub calls the model itself, as `owner/name`, if its place or its keys tell.
pub fn hub_id(model: &Model) -> Option<String> {
    let place = folder_of(model.path()).join(".").canonicalize().ok()?;
    let in_cache = place.iter().find_map(|name| Some(name.to_str()?.strip_prefix("models--")?.replace("--", "/")));
    let in_keys = ["general.repo_url", "general.source.repo_url", "general.source.url"]
        .into_iter()
        .find_map(|key| Some(model.metadata().text(key)?.strip_prefix(HUB)?.to_owned()));
    // A fine-tune's config often has the name of the model that it started from, so it counts only if the folder agrees.
    let config: Json = json::read(&place.join(CONFIG)).unwrap_or_default();
    let is_own = |id: &&str| id.split_once('/').map(|(_, name)| name) == name_of(&place).as_deref();
    in_cache
        .or(config["_name_or_path"].as_str().filter(is_own).map(str::to_owned))
        .or(in_keys)
        .filter(|id| hub::is_repository(id))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected parts are from gguf-py.
    #[test]
    fn names_are_taken_apart_as_llama_cpps_converter_does() {
        for (id, weights, expected) in [
            ("mistralai/Mistral-7B-Instruct-v0.3", 7.2e9, ["Mistral", "Instruct", "v0.3", "7B"]),
            ("Qwen/Qwen3-30B-A3B-Instruct-2507", 30.5e9, ["Qwen3", "Instruct", "2507", "30B-A3B"]),
            ("granite-3.1-1b-a400m-instruct", 1.3e9, ["granite-3.1", "instruct", "", "1B-a400M"]),
            ("Mixtral-8x7B-v0.1-fp16", 46.7e9, ["Mixtral", "", "v0.1", "8x7B"]),
            ("Yarn-Mistral-7b-128k", 7.2e9, ["Yarn-Mistral", "128k", "", "7B"]),
            ("DeepSeek-V3", 671e9, ["DeepSeek", "", "V3", ""]),
            ("gpt2", 124e6, ["", "", "", ""]),
        ] {
            assert_eq!(NameParts::of(id, weights).by_role.map(Option::unwrap_or_default), expected, "{id}");
        }
    }
}
