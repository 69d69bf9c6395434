//! What the choice of a kernel and its tuning depend on.

use crate::ops::{InputPrecision, Problem};

/// What the adapter reports, or has shown.
#[derive(Clone, Copy)]
pub struct Hardware {
    /// Whether its own conversion from f16 is exact, subnormals included.
    pub exact_f16: bool,
    pub software: bool,
    pub matrix_cores: Option<Cores>,
    pub workgroup_bytes: usize,
}

/// Cooperative matrices: squares of f16 with f32 sums.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cores {
    /// 8 or 16.
    pub side: usize,
    /// The threads that share a square: 16, 32 or 64.
    pub subgroup: usize,
}

impl Hardware {
    /// What WebGPU guarantees.
    pub const LEAST: Self = Self { exact_f16: false, software: false, matrix_cores: None, workgroup_bytes: 16 << 10 };

    pub fn cores_for(self, problem: &Problem) -> Option<Cores> {
        self.matrix_cores.filter(|_| problem.activations == InputPrecision::F16)
    }
}

impl Cores {
    /// The only ones that our kernels have been run on.
    pub const NVIDIA: Self = Self { side: 16, subgroup: 32 };
}
