//! The ops, and the sizes that each has beside the rows and columns of its matrices.

use serde::{Deserialize, Serialize};

use crate::base::names;
use crate::format::{Format, UnknownName, registry};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dequant;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Matvec {
    pub tokens: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Swiglu {
    pub tokens: usize,
}

/// For one token. A row is a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scores {
    pub heads: usize,
    pub key_heads: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Matmul {
    pub tokens: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Experts {
    pub tokens: usize,
    pub experts: usize,
    /// By each token.
    pub used: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GetRows {
    pub tokens: usize,
}

/// A row is a key, or its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    pub tokens: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub value_format: &'static Format,
    /// If it is not the keys'.
    pub value_size: Option<usize>,
    pub mask: Mask,
    /// With a mask that only hides, and unless they are 0: a token sees the last `window` keys, and none before the last
    /// multiple of `period`. The second is Llama 4's chunked attention, and also keeps the sequences of a batch apart.
    pub window: usize,
    pub period: usize,
    pub has_sinks: bool,
    /// 0 for none.
    pub softcap: usize,
}

/// What is added to a token's scores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mask {
    /// Nothing, for as many keys as its index says. The rest are hidden.
    Causal,
    /// 0 or minus infinity, for each key.
    Hiding,
    /// Any finite value too. A token may see no key.
    Biased,
}

impl Attention {
    /// As most models have it.
    pub const fn plain(tokens: usize, heads: usize, key_heads: usize, value_format: &'static Format) -> Self {
        Self {
            tokens,
            heads,
            key_heads,
            value_format,
            value_size: None,
            mask: Mask::Causal,
            window: 0,
            period: 0,
            has_sinks: false,
            softcap: 0,
        }
    }

    /// Whether its mask follows from its window and its period.
    pub fn is_banded(&self) -> bool {
        self.window > 0 || self.period > 0
    }

    /// Those two, for a cache of so many keys, which stands for none.
    pub fn band(&self, keys: usize) -> [usize; 2] {
        [self.window, self.period].map(|size| if size == 0 { keys } else { size.min(keys) })
    }
}

/// A row is one of the cache's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SetRows {
    pub tokens: usize,
}

/// What only some kernels of an op do. One that does not claim it gets none of its cases.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    Mask,
    MaskBiases,
    Sinks,
    Softcap,
    ValueSize,
}

/// Declares [`Op`] and [`OpShape`]. Each row has a shape type, the op's name, and the shape that its cases start from.
macro_rules! ops {
    ($($op:ident $name:literal = $base:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Op {
            $(#[serde(rename = $name)] $op),*
        }

        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum OpShape {
            $($op($op)),*
        }

        impl Op {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$op),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$op => $name),*
                }
            }

            pub(super) fn base_shape(self) -> &'static OpShape {
                match self {
                    $(Self::$op => {
                        static BASE: OpShape = OpShape::$op($base);
                        &BASE
                    })*
                }
            }
        }

        impl OpShape {
            pub fn op(self) -> Op {
                match self {
                    $(Self::$op(_) => Op::$op),*
                }
            }
        }

        $(impl From<$op> for OpShape {
            fn from(shape: $op) -> Self {
                Self::$op(shape)
            }
        })*
    };
}

ops! {
    Dequant "dequant" = Dequant;
    Matvec "matvec" = Matvec { tokens: 1 };
    Swiglu "swiglu" = Swiglu { tokens: 1 };
    Scores "scores" = Scores { heads: 1, key_heads: 1 };
    // More tokens than runtimes give to their matvec kernels, and a prime.
    Matmul "matmul" = Matmul { tokens: 19 };
    Experts "experts" = Experts { tokens: 1, experts: 5, used: 2 };
    GetRows "get_rows" = GetRows { tokens: 41 };
    Attention "attention" = Attention::plain(1, 8, 2, &registry::F16);
    SetRows "set_rows" = SetRows { tokens: 19 };
}

impl Op {
    pub fn by_name(name: &str) -> Result<Self, UnknownName> {
        names::find("op", name, Self::ALL.map(|op| (op.name(), op)))
    }
}

/// How much of each thing a shape of any op has, for code that only lays data out, and for stored files.
#[derive(Clone, Copy, PartialEq)]
pub struct Counts {
    /// The inputs that are taken together: tokens or, where there is one token, its heads. Users know it as `tokens`.
    pub batch: usize,
    /// In the problem's format.
    pub matrices: usize,
    /// The lines of output for each of the batch.
    pub lines_each: usize,
    /// If there are as many matrices again, of values.
    pub value_format: Option<&'static Format>,
}

impl Counts {
    /// For so many inputs and one matrix.
    pub fn of_batch(batch: usize) -> Self {
        Self { batch, matrices: 1, lines_each: 1, value_format: None }
    }
}
