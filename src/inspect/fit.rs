//! Which contexts a model can have in some memory.

use crate::arch::{ContextConfig, Memory, Network};
use crate::error::{Context, Result};
use crate::format::{Format, registry};
use crate::model::Model;

pub struct Fit {
    pub session: ContextConfig,
    pub memory: Memory,
    /// What the cache would take with keys and values both in each of the usual types.
    pub caches: [(&'static Format, u64); 3],
    pub trained_context: u64,
    /// The bytes that there are, and the longest context within them and the trained one, if there is any.
    pub limit: Option<(u64, Option<u64>)>,
}

impl Fit {
    pub fn of(model: &Model, session: ContextConfig, limit: Option<u64>) -> Result<Self> {
        let network = &Network::of(model)
            .with_context(|| format!("{}: its memory cannot be worked out", model.path().display()))?;
        let memory = |session| Memory::of(model, network, session);
        let cache = |format| (format, memory(ContextConfig { keys: format, values: format, ..session }).cache_bytes);
        let longest = |bytes| {
            let contexts =
                Vec::from_iter((1..=network.context as u64).rev().step_by(ContextConfig::CONTEXT_STEP as usize));
            contexts
                .get(
                    contexts
                        .partition_point(|&context| memory(ContextConfig { context, ..session }).total_bytes > bytes),
                )
                .copied()
        };
        Ok(Self {
            session,
            memory: memory(session),
            caches: [&registry::F16, &registry::Q8_0, &registry::Q4_0].map(cache),
            trained_context: network.context as u64,
            limit: limit.map(|bytes| (bytes, longest(bytes))),
        })
    }

    pub fn fits(&self) -> bool {
        self.limit.is_none_or(|(bytes, _)| self.memory.total_bytes <= bytes)
    }
}
