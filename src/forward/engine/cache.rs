//! How one layer's keys and values lie on the card.
//!
//! A row has one key and then its value. Each key head has a run of rows for each sequence, so that attention reads memory in order.
//! Where a block is wider than a head, several heads are packed into a wide one, as `shaders/common/head.wgsl` describes.

use crate::arch::{Attention, Heads};
use crate::format::{Format, registry};
use crate::forward::cache_types::CacheCodec;
use crate::forward::decoder::Session;
use crate::ops::layout::{SLACK_BYTES, Strides};

/// The kernels take heads that are a multiple of this.
const HEAD_STEP: usize = 32;

#[derive(Clone, Copy)]
pub struct CacheLayout {
    pub keys: CacheCodec,
    pub values: CacheCodec,
    /// The heads in a wide one.
    pub packed: usize,
    pub wide: Heads,
    /// Of each key head.
    pub rows: usize,
}

impl CacheLayout {
    pub fn of(attention: &Attention, session: Session) -> Self {
        let plain = CacheCodec { format: &registry::F16, rotation: None };
        let ([keys, values], heads) =
            (session.cache_types.codecs(attention).map(|codec| codec.unwrap_or(plain)), attention.heads);
        // Blocks are powers of two.
        let step = HEAD_STEP.max(keys.format.block_weights()).max(values.format.block_weights());
        let packed = step >> heads.width.trailing_zeros().min(step.trailing_zeros());
        let key_value = heads.key_value.div_ceil(packed);
        let wide =
            Heads { query: key_value * packed * heads.query / heads.key_value, key_value, width: packed * heads.width };
        Self { keys, values, packed, wide, rows: session.sequences * session.tokens }
    }

    /// Then a row is one run of blocks.
    pub fn has_one_format(&self) -> bool {
        self.keys.format == self.values.format
    }

    /// Then `pack_heads` writes it, with no `set_rows`.
    pub fn is_f16(&self) -> bool {
        self.has_one_format() && *self.keys.format == registry::F16 && (self.wide.width / self.packed).is_multiple_of(2)
    }

    /// From a row's start.
    pub fn values_offset(&self) -> usize {
        self.padded(self.keys.format)
    }

    pub fn strides(&self, format: &Format) -> Strides {
        Strides { block: format.block_bytes(), row: self.row_bytes(), matrix: self.rows * self.row_bytes() }
    }

    pub fn bytes(&self) -> usize {
        self.rows.saturating_mul(self.wide.key_value * self.row_bytes()).saturating_add(SLACK_BYTES)
    }

    fn row_bytes(&self) -> usize {
        self.values_offset() + self.padded(self.values.format)
    }

    /// Beside another format, each keeps its alignment.
    fn padded(&self, format: &Format) -> usize {
        format.bytes_for(self.wide.width).next_multiple_of(if self.has_one_format() { 1 } else { 16 })
    }
}
