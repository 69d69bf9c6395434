//! What a part may ask about a batch, beside its activations.

use crate::arch::SiteKind;
use crate::error::Result;
use crate::forward::backend::Positions;
use crate::forward::cache::Cache;
use crate::forward::cache_types::CacheTypes;

/// Is shown the activations at a site that lies within a part, with the head that they belong to if any.
pub type Hook<'a, M> = &'a mut dyn FnMut(SiteKind, Option<usize>, &M) -> Result<()>;

pub struct Context<'a, M> {
    pub layer: usize,
    pub tokens: &'a [u32],
    pub chunk_length: usize,
    pub cache_types: CacheTypes,
    pub cache: &'a mut Cache<M>,
    pub hook: Option<Hook<'a, M>>,
}

impl<M> Context<'_, M> {
    pub(super) fn positions(&self) -> Positions {
        Positions { first: self.cache.position, length: self.chunk_length }
    }

    pub(super) fn show(&mut self, site: SiteKind, head: Option<usize>, values: &M) -> Result<()> {
        self.hook.as_mut().map_or(Ok(()), |hook| hook(site, head, values))
    }
}
