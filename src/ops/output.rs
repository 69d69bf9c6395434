//! What a kernel hands back, wherever it ran.

/// Outputs start as this NaN, which no arithmetic produces.
pub const UNWRITTEN: u32 = 0x7fc0_dead;
/// Words after each output that are bound with it, and must stay as they are.
pub const GUARD_WORDS: usize = 256;

#[derive(Default, PartialEq)]
pub struct Output {
    /// For each set of inputs, the bits of its results.
    pub sets: Vec<Vec<u32>>,
    /// What the kernel was seen to do wrong, whatever its results, as sentences.
    pub faults: Vec<String>,
    /// Why wrong results would not be the kernel's fault.
    pub excuse: Option<String>,
}

impl Output {
    /// Notes the first of the words after an output that was written.
    pub fn check_guards(&mut self, guards: &[u32]) {
        if self.faults.is_empty()
            && let Some(distance) = guards.iter().position(|&word| word != UNWRITTEN)
        {
            self.faults.push(format!("it wrote past the end of its output, first at word {distance} after it"));
        }
    }
}
