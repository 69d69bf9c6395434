//! What `qtool edit` changes.

use serde_json::json;

use super::inspect::values;
use super::table::Table;
use crate::base::text::printable;
use crate::edit::{Difference, Edit};
use crate::model::Value;

pub fn differences(edit: &Edit, colour: bool) -> String {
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

pub fn closing_lines(edit: &Edit, is_dry_run: bool) -> String {
    let verb = if is_dry_run { "Would write" } else { "Wrote" };
    edit.targets.iter().map(|target| format!("{verb} {}\n", crate::base::text::printable_path(target.path()))).collect()
}

pub fn json(edit: &Edit, is_dry_run: bool) -> String {
    let change = |Difference { key, before, after }: &Difference| {
        let kind = after.as_ref().map(Value::describe_type);
        json!({ "key": key, "before": before.as_ref().map(values::json), "after": after.as_ref().map(values::json), "type": kind })
    };
    super::json(json!({
        "changes": Vec::from_iter(edit.differences.iter().map(change)),
        "files": Vec::from_iter(edit.targets.iter().map(|target| target.path().to_string_lossy())),
        "dry_run": is_dry_run,
    }))
}
