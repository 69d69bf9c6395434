//! Which programs load a model.

use super::Header;
use super::architectures::{is_in_b9222, is_recent};
use crate::arch::diffusion::is_diffusion;
use crate::format::runtime::Runtimes;

impl Header<'_> {
    /// A few words to follow "Loads in", for a model whose types are all in `by_types`.
    pub fn loads_in(&self, by_types: Runtimes) -> &'static str {
        let (model, architecture) = (self.model, self.model.metadata().architecture());

        let by_architecture = match architecture {
            _ if by_types == Runtimes::QTOOL => by_types,
            _ if is_diffusion(architecture) && by_types == Runtimes::UPSTREAM => {
                return "tools for diffusion models, such as ComfyUI-GGUF; not llama.cpp";
            }
            "" if model.metadata().text("general.type") == Some("imatrix") => Runtimes::UPSTREAM,
            "" => Runtimes::QTOOL,
            _ if self.is_loose => Runtimes::QTOOL,
            _ if self.needs_recent_runtime => Runtimes::RECENT_UPSTREAM,
            _ if is_in_b9222(architecture) => Runtimes::UPSTREAM,
            _ if is_recent(architecture) => Runtimes::NEWEST_UPSTREAM,
            _ => return "unknown: no llama.cpp that qtool knows of has its architecture",
        };
        match by_types.and(by_architecture) {
            Runtimes::QTOOL => Runtimes::QTOOL.describe(),
            _ if model.tensors().iter().any(|tensor| tensor.beyond_llama_cpp().is_some()) => Runtimes::QTOOL.describe(),
            runtimes if self.problems.is_empty() => runtimes.describe(),
            _ => "perhaps nothing: it fails its check",
        }
    }
}
