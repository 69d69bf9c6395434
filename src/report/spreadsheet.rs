//! CSV that is safe to open in a spreadsheet.

use serde_json::Value;

use crate::base::text::printable;
use crate::error::Result;

/// A line for each of `objects`, which have the same keys, under a line of those keys.
pub fn csv(objects: Vec<Value>) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for (index, fields) in objects.iter().filter_map(Value::as_object).enumerate() {
        if index == 0 {
            writer.write_record(fields.keys())?;
        }
        writer.write_record(fields.values().map(field))?;
    }
    Ok(writer.into_inner().map_err(|error| error.into_error())?)
}

fn field(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would run these as formulas.
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", printable(text.as_bytes()))
        }
        Value::String(text) => printable(text.as_bytes()),
        other => other.to_string(),
    }
}
