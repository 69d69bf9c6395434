//! Results in, text out. Nothing here prints.

pub mod adapters;
pub mod bench;
mod chart;
pub mod edit;
pub mod eval;
pub mod formats;
pub mod inspect;
mod junit;
mod markdown;
mod page;
pub mod quantize;
pub mod release;
mod spreadsheet;
mod table;
pub mod verify;

use serde::Serialize;

/// The version of every `--json` object. Keys are added without raising it.
const SCHEMA: u32 = 1;

/// One JSON object: `schema`, then the fields of `body`.
pub fn json(body: impl Serialize) -> String {
    #[derive(Serialize)]
    struct Versioned<T> {
        schema: u32,
        #[serde(flatten)]
        body: T,
    }
    let text = serde_json::to_string_pretty(&Versioned { schema: SCHEMA, body });
    text.expect("reports have string keys") + "\n"
}
