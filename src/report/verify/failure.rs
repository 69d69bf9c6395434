//! The lines that say why a kernel failed.

use std::fmt::Write;

use crate::base::text::printable;
use crate::ops::{InModel, Op};
use crate::verify::{Failure, ForwardResult};

pub fn forward_fault(ForwardResult { error, tolerance, fault, .. }: &ForwardResult) -> String {
    let inexact =
        || format!("a result is off the CPU's by {error:.1e} of its token's largest, and the limit is {tolerance:.1e}");
    fault.clone().unwrap_or_else(inexact)
}

pub fn explain(op: Op, failure: &Failure) -> String {
    let mut text: String =
        failure.reasons.iter().map(|reason| format!("  fault:   {}\n", printable(reason.as_bytes()))).collect();
    if !failure.patterns.is_empty() {
        let _ = writeln!(text, "  pattern: {}", failure.patterns.join("; "));
    }
    let Some(worst) = &failure.worst else { return text };
    let (row, token) = op.operation().words();
    let column = worst.column.map(|column| format!(", column {column}")).unwrap_or_default();
    let token = worst.token.map(|index| format!(", {token} {index}")).unwrap_or_default();
    let got = if worst.written { format!("{:.7e}", worst.got) } else { "nothing".into() };
    let _ = writeln!(
        text,
        "  worst:   {row} {}{column}{token}: expected {:.7e} ± {:.1e}, got {got}",
        worst.row, worst.expected, worst.allowed
    );

    if worst.bytes.is_empty() {
        return text;
    }
    let scales: Vec<_> = worst.scales.iter().map(|scale| format!("{scale:.4e}")).collect();
    let whose = if op.operation().in_model() == InModel::GatesWithUps { "the gate's row" } else { "the row" };
    let scales = if scales.is_empty() { String::new() } else { format!(", with scale {}", scales.join(" and ")) };
    let _ = writeln!(text, "  block:   {} of {whose}{scales}", worst.block);
    for line in worst.bytes.chunks(24) {
        let _ = writeln!(text, "          {}", line.iter().map(|byte| format!(" {byte:02x}")).collect::<String>());
    }
    text
}
