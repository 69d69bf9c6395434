//! Which programs load a format as model weights.

/// A set of runtimes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Runtimes(u8);

const IN_QTOOL: u8 = 1 << 0;
const IN_ELIZA: u8 = 1 << 1;
const IN_NEWEST: u8 = 1 << 2;
const IN_B9222: u8 = 1 << 3;
const IN_PRISM: u8 = 1 << 4;

impl Runtimes {
    pub const NONE: Self = Self(0);
    pub const QTOOL: Self = Self(IN_QTOOL);
    /// elizaOS's fork of llama.cpp.
    pub const ELIZA: Self = Self(IN_QTOOL | IN_ELIZA);
    /// PrismML's fork.
    pub const PRISM: Self = Self(IN_QTOOL | IN_PRISM);
    /// Upstream llama.cpp after b9222.
    pub const RECENT_UPSTREAM: Self = Self(IN_QTOOL | IN_NEWEST | IN_PRISM);
    /// The same, but too recent for PrismML's fork.
    pub const NEWEST_UPSTREAM: Self = Self(IN_QTOOL | IN_NEWEST);
    /// Upstream llama.cpp, and so its forks.
    pub const UPSTREAM: Self = Self(IN_QTOOL | IN_ELIZA | IN_NEWEST | IN_B9222 | IN_PRISM);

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
