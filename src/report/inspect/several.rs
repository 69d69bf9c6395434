//! The checks of several files: a line for each, and for each projector and model among them.

use std::path::Path;

use serde_json::json;

use super::InspectReport;
use crate::base::text::printable;
use crate::inspect::Checked;

pub fn text(checked: &Checked) -> String {
    let mut lines = Vec::new();
    for (path, found) in &checked.files {
        if found.problems.is_empty() {
            lines.push(format!("{}: no problems found", name(path)));
        }
        lines.extend(found.problems.iter().map(|problem| format!("{}: PROBLEM: {problem}", name(path))));
        lines.extend(found.unchecked.iter().map(|gap| format!("{}: not checked: {gap}", name(path))));
    }
    for pair in &checked.pairs {
        let (projector, model) = (name(&pair.projector), name(&pair.model));
        lines.push(match &pair.misfit {
            None => format!("{projector} fits {model}"),
            Some(reason) => format!("{projector}: PROBLEM: it does not fit {model}: {reason}"),
        });
    }
    lines.join("\n") + "\n"
}

pub fn json(checked: &Checked) -> String {
    let files = checked.files.iter().map(|(path, found)| {
        let mut report = InspectReport { found, colour: false }.value();
        report["path"] = path.to_string_lossy().into();
        report
    });
    let pairs = checked.pairs.iter().map(|pair| {
        let [projector, model] = [&pair.projector, &pair.model].map(|path| path.to_string_lossy());
        json!({ "projector": projector, "model": model, "fits": pair.misfit.is_none(), "reason": pair.misfit })
    });
    crate::report::json(
        json!({ "files": Vec::from_iter(files), "pairs": Vec::from_iter(pairs), "passed": checked.passed() }),
    )
}

fn name(path: &Path) -> String {
    printable(path.as_os_str().as_encoded_bytes())
}
