//! What a shader can do wrong, whatever its results.

use naga::Span;

/// Variables are indices of the program's.
#[derive(Debug)]
pub enum Fault {
    /// Nothing orders the two.
    Race {
        variable: usize,
        earlier: Access,
        later: Access,
        is_across_workgroups: bool,
    },
    ReadOfUnwritten {
        variable: usize,
        read: Access,
    },
    /// Of a variable, or else of a thread's own array.
    OutOfBounds {
        variable: Option<usize>,
        is_write: bool,
        place: Span,
    },
    DivergentBarrier {
        place: Span,
        arrived: usize,
        threads: usize,
    },
    /// The workgroup has had all the turns that it may, and this loop has had the most of them.
    LongLoop {
        place: Span,
        turns: u64,
    },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    pub thread: u32,
    pub kind: AccessKind,
    pub place: Span,
    /// Counts the instructions that touch memory, from 1.
    pub(super) time: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum AccessKind {
    #[default]
    Read,
    Write,
    /// An atomic one, which may meet others of its kind.
    Update,
}
