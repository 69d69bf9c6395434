//! What `qtool edit` changes.

use std::path::Path;

use serde_json::json;

use super::inspect::values;
use super::table::Table;
use crate::base::text::{printable, printable_path};
use crate::edit::{Difference, Edit};
use crate::model::Value;

pub fn differences(edits: &[Edit], colour: bool) -> String {
    match edits {
        [only] => of_one(only, colour),
        _ => edits.iter().map(|edit| format!("{}\n{}", printable_path(edit.path()), of_one(edit, colour))).collect(),
    }
}

fn of_one(edit: &Edit, colour: bool) -> String {
    if edit.differences.is_empty() {
        return "The file has these values already.\n".into();
    }
    let mut table = Table::new(&["key", "", "type", "value"], colour);
    for Difference { key, before, after } in &edit.differences {
        let row = |key: String, when: &str, value: &Option<Value>| {
            let cells = value.as_ref().map(|value| (value.describe_type(), values::short(value)));
            let (kind, text) = cells.unwrap_or_else(|| ("absent".into(), String::new()));
            [key, when.into(), kind, text]
        };
        table.row(row(printable(key.as_bytes()), "was", before));
        table.row(row(String::new(), "now", after));
    }
    table.render()
}

pub fn closing_lines(edits: &[Edit], is_dry_run: bool) -> String {
    let verb = if is_dry_run { "Would write" } else { "Wrote" };
    written(edits).map(|path| format!("{verb} {}\n", printable_path(path))).collect()
}

pub fn json(edits: &[Edit], is_dry_run: bool) -> String {
    let mut changes = Vec::new();
    for edit in edits {
        changes.extend(edit.differences.iter().map(|Difference { key, before, after }| {
            json!({
                "key": key,
                "before": before.as_ref().map(values::json),
                "after": after.as_ref().map(values::json),
                "type": after.as_ref().map(Value::describe_type),
                "file": edit.path().to_string_lossy(),
            })
        }));
    }
    let files = Vec::from_iter(written(edits).map(Path::to_string_lossy));
    super::json(json!({ "changes": changes, "files": files, "dry_run": is_dry_run }))
}

fn written(edits: &[Edit]) -> impl Iterator<Item = &Path> {
    edits.iter().flat_map(|edit| &edit.targets).map(|target| target.path())
}
