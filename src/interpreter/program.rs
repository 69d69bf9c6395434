//! A shader as scalar instructions on registers. Each register has a value for each thread.

use std::sync::Arc;

use naga::{Barrier, BuiltIn, CollectiveOperation, ResourceBinding, Scalar, Span};

use super::arithmetic::Function;

/// Negative ones hold constants and inputs.
pub type Register = i32;
pub type Registers = Arc<[Register]>;

pub struct Program {
    pub(super) body: Vec<Instruction>,
    /// What registers -1, -2 and so on hold.
    pub(super) inputs: Vec<Input>,
    pub(super) temporaries: usize,
    pub variables: Vec<Variable>,
    pub(super) workgroup_size: [u32; 3],
    pub(super) subgroup_size: u32,
    /// Whether an atomic load may be the start of a compare-and-swap loop, which is meant to meet others' updates.
    pub(super) has_compare_exchange: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Input {
    Constant(u64),
    /// One component of it.
    BuiltIn(BuiltIn, usize),
    /// The size of a variable's buffer.
    Bytes(usize),
}

/// One that threads share. Private ones are registers.
pub struct Variable {
    pub name: String,
    pub space: Space,
}

#[derive(Clone, Copy)]
pub enum Space {
    Workgroup { bytes: usize },
    Buffer { binding: ResourceBinding, is_writable: bool },
    PushConstants,
}

/// A scalar in a variable, at `offset + fixed` bytes.
#[derive(Clone, Copy)]
pub struct Address {
    pub variable: usize,
    pub offset: Register,
    pub fixed: usize,
    pub bytes: usize,
    pub is_atomic: bool,
    pub place: Span,
}

/// The register at `offset + fixed` among some.
pub struct Element {
    pub registers: Registers,
    pub offset: Register,
    pub fixed: usize,
    pub place: Span,
}

pub enum Instruction {
    /// Its result may be written for inactive threads too, so that must be a register of its own.
    Compute {
        function: Function,
        scalar: Scalar,
        operands: [Register; 4],
        result: Register,
    },
    Copy {
        from: Register,
        to: Register,
    },
    GetElement {
        element: Element,
        result: Register,
    },
    SetElement {
        element: Element,
        value: Register,
    },
    Load {
        address: Address,
        result: Register,
    },
    Store {
        address: Address,
        value: Register,
    },
    /// Stores `function` of the old value and the operands, and gives the old value.
    Atomic {
        address: Address,
        function: Function,
        scalar: Scalar,
        operands: [Register; 2],
        result: Register,
    },
    Reduce {
        function: Function,
        scalar: Scalar,
        kind: CollectiveOperation,
        identity: u64,
        value: Register,
        result: Register,
    },
    Shuffle {
        value: Register,
        bytes: u8,
        source_lane: Register,
        result: Register,
    },
    MatrixProduct(Box<MatrixProduct>),
    Barrier {
        scope: Barrier,
        place: Span,
    },
    If {
        condition: Register,
        accept: Vec<Self>,
        reject: Vec<Self>,
    },
    Switch {
        selector: Register,
        cases: Vec<SwitchCase>,
    },
    Loop(Box<Loop>),
    Call(Vec<Self>),
    Break,
    Continue,
    Return,
}

pub struct SwitchCase {
    /// None for the default.
    pub value: Option<u64>,
    pub body: Vec<Instruction>,
    pub falls_through: bool,
}

pub struct Loop {
    pub body: Vec<Instruction>,
    pub continuing: Vec<Instruction>,
    pub break_if: Option<Register>,
    pub place: Span,
}

/// `result = a * b + c`, for square matrices that a subgroup shares. Element `e`, counted by rows, is in register
/// `e / subgroup_size` of lane `e % subgroup_size`.
pub struct MatrixProduct {
    pub side: usize,
    pub operands: [(Registers, Scalar); 3],
    pub result: Registers,
}

impl Program {
    pub fn threads(&self) -> usize {
        self.workgroup_size.iter().map(|&size| size as usize).product()
    }
}
