//! The interpreter's faults as sentences, with the shader's own names and lines.

use super::compile::Slot;
use super::lines::Lines;
use crate::interpreter::{Access, AccessKind, Fault, Program, Space};

/// A shader as the interpreter runs it, and what it takes to speak of that in the shader's terms.
pub struct Lowered {
    pub program: Program,
    pub lines: Lines,
    /// For each slot, the one that the shader's text has.
    pub slots: Vec<(Slot, Slot)>,
}

impl Lowered {
    /// None for push constants and workgroup memory.
    pub fn declared_slot(&self, space: Space) -> Option<Slot> {
        let Space::Buffer { binding, .. } = space else { return None };
        let slot = Slot { group: binding.group, binding: binding.binding };
        self.slots.iter().find(|(known, _)| *known == slot).map(|(_, declared)| *declared)
    }

    pub fn describe(&self, fault: &Fault) -> String {
        match *fault {
            Fault::Race { variable, earlier, later, is_across_workgroups } => {
                let (variable, earlier, later) = (self.variable(variable), self.access(earlier), self.access(later));
                let apart = if is_across_workgroups { "in another workgroup" } else { "with no barrier between them" };
                format!("a race on {variable}: {earlier}, and {later}, {apart}")
            }
            Fault::ReadOfUnwritten { variable, read } => format!(
                "part of {} was never written, and {}; if its runtime clears that memory, say `zeroed_workgroup_memory = true` \
                 in the manifest",
                self.variable(variable),
                self.access(read)
            ),
            Fault::OutOfBounds { variable, is_write, place } => {
                let (what, place) =
                    (variable.map_or("an array".into(), |index| self.variable(index)), self.lines.describe(place));
                if is_write {
                    format!("it wrote outside {what} at {place}")
                } else {
                    format!(
                        "it read outside {what} at {place}; if its runtime makes that safe, say `robust_reads = true` in the manifest"
                    )
                }
            }
            Fault::DivergentBarrier { place, arrived, threads } => {
                format!(
                    "only {arrived} of a workgroup's {threads} threads reach the barrier at {}",
                    self.lines.describe(place)
                )
            }
            Fault::LongLoop { place, turns } => {
                format!("the loop at {} does not end: it was stopped after {turns} turns", self.lines.describe(place))
            }
        }
    }

    fn variable(&self, index: usize) -> String {
        let variable = &self.program.variables[index];
        match (self.declared_slot(variable.space), variable.space) {
            (Some(Slot { group, binding }), _) => format!("binding {binding} of group {group}"),
            (None, Space::Workgroup { .. }) if variable.name.is_empty() => "a variable in workgroup memory".into(),
            (None, Space::Workgroup { .. }) => format!("`{}` in workgroup memory", variable.name),
            (None, _) => "the push constants".into(),
        }
    }

    fn access(&self, Access { thread, kind, place, .. }: Access) -> String {
        let verb = match kind {
            AccessKind::Read => "reads",
            AccessKind::Write => "writes",
            AccessKind::Update => "updates",
        };
        format!("thread {thread} {verb} it at {}", self.lines.describe(place))
    }
}
