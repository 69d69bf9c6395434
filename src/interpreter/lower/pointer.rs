//! Pointers to parts of variables.

use naga::TypeInner;

use crate::interpreter::program::{Register, Registers};

#[derive(Clone)]
pub enum Target {
    /// Offsets count its scalars.
    Registers(Registers),
    /// Offsets count its bytes.
    Variable(usize),
}

/// A value of type `ty`, at `offset + fixed` in the target.
#[derive(Clone)]
pub struct Place {
    pub target: Target,
    pub ty: TypeInner,
    pub offset: Option<Register>,
    pub fixed: usize,
}

impl Place {
    pub fn new(target: Target, ty: TypeInner) -> Self {
        Self { target, ty, offset: None, fixed: 0 }
    }
}
