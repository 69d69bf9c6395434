//! Metadata values as text and as JSON.

use serde_json::json;

use crate::base::text::printable;
use crate::model::Value;

const SHORT_ELEMENTS: usize = 5;
const SHORT_CHARACTERS: usize = 72;

/// In full. A byte that is not UTF-8 becomes the text `\xNN`.
pub fn json(value: &Value) -> serde_json::Value {
    match value {
        Value::U8(number) => json!(number),
        Value::I8(number) => json!(number),
        Value::U16(number) => json!(number),
        Value::I16(number) => json!(number),
        Value::U32(number) => json!(number),
        Value::I32(number) => json!(number),
        Value::U64(number) => json!(number),
        Value::I64(number) => json!(number),
        Value::F32(number) => json!(number),
        Value::F64(number) => json!(number),
        Value::Bool(flag) => json!(flag),
        Value::String(bytes) => json!(unicode(bytes)),
        Value::Array(array) => array.iter().map(|element| json(&element)).collect(),
    }
}

pub fn unicode(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| chunk.valid().to_owned() + &printable(chunk.invalid())).collect()
}

/// One printable line, with long strings and arrays cut.
pub fn short(value: &Value) -> String {
    match value {
        Value::String(bytes) => {
            let text = printable(bytes);
            match text.char_indices().nth(SHORT_CHARACTERS) {
                Some((end, _)) => format!("{}... ({} bytes)", &text[..end], bytes.len()),
                None => text,
            }
        }
        Value::Array(array) => {
            let shown: Vec<_> = array.iter().take(SHORT_ELEMENTS).map(|element| short(&element)).collect();
            let rest =
                if array.len() > SHORT_ELEMENTS { format!(", ... {} in all", array.len()) } else { String::new() };
            format!("[{}{rest}]", shown.join(", "))
        }
        Value::F32(number) => number.to_string(),
        Value::F64(number) => number.to_string(),
        other => json(other).to_string(),
    }
}

/// For a pipe: a string as its very bytes, an array an element to a line. For a terminal, control
/// characters other than a string's line breaks are escaped.
pub fn whole(value: &Value, terminal: bool) -> Vec<u8> {
    let line = |text: String| (text + "\n").into_bytes();
    match value {
        Value::String(bytes) if terminal => {
            bytes.split(|&byte| byte == b'\n').flat_map(|part| line(printable(part))).collect()
        }
        Value::String(bytes) => bytes.to_vec(),
        Value::Array(array) => array
            .iter()
            .flat_map(|element| match element {
                Value::String(bytes) => line(printable(&bytes)),
                Value::Array(_) => line(printable(json(&element).to_string().as_bytes())),
                number => line(short(&number)),
            })
            .collect(),
        number => line(short(number)),
    }
}
