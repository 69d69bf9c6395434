//! `qtool adapters`.

use serde_json::json;

use super::table::Table;
use crate::base::text::{printable, size};
use crate::gpu::adapter::AdapterInfo;

pub fn text(adapters: &[AdapterInfo], colour: bool) -> String {
    let mut table =
        Table::new(&[">index", "name", "kind", "backend", "driver", ">subgroup", ">binding", "timestamps"], colour);
    for (index, adapter) in adapters.iter().enumerate() {
        table.row([
            index.to_string(),
            printable(adapter.name.as_bytes()),
            adapter.kind.clone(),
            adapter.backend.clone(),
            printable(adapter.driver.as_bytes()),
            match adapter.subgroup_sizes {
                Some([least, greatest]) if least == greatest => least.to_string(),
                Some([least, greatest]) => format!("{least}-{greatest}"),
                None => "none".into(),
            },
            size(adapter.max_binding_bytes),
            if adapter.timestamps { "yes" } else { "no" }.into(),
        ]);
    }
    table.render() + "\nThe first is the default; choose another with --adapter NAME or --adapter INDEX.\n"
}

pub fn json(adapters: &[AdapterInfo]) -> String {
    super::json(json!({ "adapters": adapters }))
}
