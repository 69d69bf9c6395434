//! Runs a compute shader on the CPU, with any width of subgroup, and stops at the faults that a driver hides.
//!
//! naga's IR is lowered to a [`Program`] of scalar instructions, with every call inlined. A [`Machine`] runs each instruction
//! for all of a workgroup's active threads before the next. A race is found from which accesses the barriers order, so it
//! does not depend on that schedule.

mod arithmetic;
mod fault;
mod lower;
mod machine;
mod memory;
mod program;
mod races;
mod subgroup;

pub use fault::{Access, AccessKind, Fault};
pub use machine::{Halt, Machine};
pub use memory::Allowances;
pub use program::{Program, Space};

/// Those that GPUs have.
pub const SUBGROUP_SIZES: [u32; 5] = [4, 8, 16, 32, 64];
