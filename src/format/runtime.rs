//! Which programs load a format as model weights.

/// A set of runtimes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Runtimes(u8);

impl Runtimes {
    pub const NONE: Self = Self(0);
    pub const QTOOL: Self = Self(1);
    /// elizaOS's fork of llama.cpp.
    pub const ELIZA: Self = Self(1 | 2);
    /// PrismML's fork.
    pub const PRISM: Self = Self(1 | 16);
    /// Upstream llama.cpp after b9222.
    pub const RECENT_UPSTREAM: Self = Self(1 | 4 | 16);
    /// The same, but too recent for PrismML's fork.
    pub const NEWEST_UPSTREAM: Self = Self(1 | 4);
    /// Upstream llama.cpp, and so its forks.
    pub const UPSTREAM: Self = Self(1 | 2 | 4 | 8 | 16);

    /// The runtimes that load a file holding both.
    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// A few words, for a table cell or after "Loads in".
    pub fn describe(self) -> &'static str {
        match self {
            Self::UPSTREAM => "llama.cpp",
            Self::RECENT_UPSTREAM | Self::NEWEST_UPSTREAM => "llama.cpp newer than b9222",
            Self::ELIZA => "elizaOS's llama.cpp fork, on the CPU",
            Self::PRISM => "PrismML's llama.cpp fork",
            Self::QTOOL => "qtool only",
            _ => "none: for kernels",
        }
    }
}
