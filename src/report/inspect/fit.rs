//! The memory that a model takes to run.

use serde_json::json;

use crate::arch::Memory;
use crate::base::text::size;
use crate::inspect::Fit;
use crate::report::table::Table;

pub fn text(fit: &Fit, colour: bool) -> String {
    let Fit {
        session, memory: Memory { weights_bytes, cache_bytes, compute_bytes, total_bytes }, trained_context, ..
    } = *fit;
    let mut table = Table::new(&[&format!("with a context of {}", session.context), ">size", ""], colour);
    let others = fit.caches.iter().filter(|(_, bytes)| *bytes != cache_bytes);
    let others = Vec::from_iter(others.map(|(format, bytes)| format!("{} in {format}", size(*bytes))));
    table.row(["weights".into(), size(weights_bytes)]);
    table.row([
        format!("cache ({} keys, {} values)", session.keys, session.values),
        size(cache_bytes),
        others.join(", "),
    ]);
    table.row(["working memory".into(), size(compute_bytes)]);
    table.row(["total".into(), size(total_bytes)]);
    let mut text = table.render();
    if session.context > trained_context {
        text += &format!("\nThe model was trained for {trained_context} tokens.\n");
    }
    if let Some((bytes, longest)) = fit.limit {
        let longest = match longest {
            None => "No context does".into(),
            Some(context) if context == trained_context => format!("All of its trained context does, {context} tokens"),
            Some(context) => format!("The longest context that does is {context} tokens"),
        };
        text += &format!("\nIt {} in {}. {longest}.\n", if fit.fits() { "fits" } else { "does not fit" }, size(bytes));
    }
    text
}

pub fn json(fit: &Fit) -> serde_json::Value {
    let mut json = json!(fit.memory);
    json["context"] = fit.session.context.into();
    json["cache_bytes_by_type"] = fit.caches.iter().map(|(format, bytes)| (format.name(), *bytes)).collect();
    if let Some((_, longest)) = fit.limit {
        (json["fits"], json["longest_context"]) = (fit.fits().into(), longest.into());
    }
    json
}
