//! Running a [`Network`](crate::arch::Network) on text, a layer at a time, over a [`Backend`]: the CPU, or a GPU.

mod backend;
mod cache;
mod chat;
mod chunks;
pub mod cpu;
mod device;
pub mod divergence;
mod estimate;
pub mod generate;
mod gpu;
mod pass;
mod ready;
pub mod sinks;
#[cfg(test)]
mod tests;
mod tokenizer;
mod view;

pub use backend::{Arithmetic, Backend};
pub use cache::{CacheCodec, CacheTypes};
pub use chat::ChatTemplate;
pub use chunks::{Chunks, Text, TooShort};
pub(crate) use device::on_device;
pub use device::{Device, DeviceChoice};
pub use estimate::Estimate;
pub use pass::{BATCH_TOKENS, Drift, ForwardPass, Observer, Past, Seen, State, Tap, bytes_of_past, runnable};
pub use ready::{network_to_run, ready_to_compare, tokenizer_to_run};
pub use tokenizer::Tokenizer;
pub use view::{Place, Shaped, strips};
