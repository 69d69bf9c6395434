//! Refusing a change that is well formed, and that nobody could have meant.

use crate::arch::keys;
use crate::base::text::printable;
use crate::error::{Result, bail, ensure};
use crate::model::sniff;

const TEMPLATE: &str = "tokenizer.chat_template";
/// The one template that llama.cpp knows by name.
const BUILT_IN_TEMPLATE: &str = "chatml";
/// Names that differ by so few letters are one name, mistyped.
const MOST_TYPOS: usize = 2;

/// For a key that the file lacks and whose type qtool does not know. Nothing would read it if it is a slip for another.
pub fn check_new_key(key: &str, architecture: &str) -> Result<()> {
    let shown = printable(key.as_bytes());
    let (section, name) = key.split_once('.').unwrap_or(("", key));
    // As transformers names them.
    let spelled_out = name.replace("pad_", "padding_").replace("unk_", "unknown_").replace("rope_theta", "freq_base");
    let is_meant = |known: &String| {
        let is_its_end = [".", "_id."].iter().any(|end| format!("{known}.").ends_with(&format!(".{spelled_out}{end}")));
        let is_read_section =
            ["", "tokenizer", "config"].contains(&section) || keys::Expected::of(key, section).is_some();
        is_its_end && is_read_section
            || key.len() < 256 && strsim::damerau_levenshtein(known, key) <= MOST_TYPOS && !key.starts_with(TEMPLATE)
    };
    if let Some(known) = keys::known(architecture).find(is_meant) {
        bail!(Invalid, "nothing reads a key {shown}; did you mean {}?", printable(known.as_bytes()));
    }
    ensure!(
        !section.is_empty(),
        Invalid,
        "the file has no key {shown}; a new one needs its section too, as in general.{shown}"
    );
    Ok(())
}

/// A template is often the only copy, so what is plainly something else must not replace it.
pub fn check_text(key: &str, text: &str) -> Result<()> {
    if key != TEMPLATE && !key.starts_with(&format!("{TEMPLATE}.")) || text == BUILT_IN_TEMPLATE {
        return Ok(());
    }
    ensure!(!text.trim().is_empty(), Invalid, "the template is empty; to have none, remove the key");
    let is_json = serde_json::from_str::<serde_json::Value>(text).is_ok();
    ensure!(!is_json, Invalid, "that is JSON, and not a template; give the text of its chat_template alone");
    ensure!(!sniff::is_html(text.as_bytes()), Invalid, "that is a web page, and not a template");
    ensure!(text.contains("{{") || text.contains("{%"), Invalid + SetFromFile, "that is not a Jinja template");
    Ok(())
}
