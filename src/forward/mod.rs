//! Running a [`Network`](crate::arch::Network) on text, a block at a time, over a [`Backend`]: the CPU, or a GPU.

mod backend;
pub mod backward;
pub mod block;
mod cache;
mod cache_types;
mod chat;
mod chunks;
pub mod cpu;
mod decoder;
mod device;
pub mod divergence;
mod engine;
mod estimate;
mod generate;
mod generation;
mod gpu;
mod loaded;
mod model_set;
pub mod parts;
mod pass;
mod ready;
pub mod sinks;
#[cfg(test)]
pub mod tests;
mod tokenizer;
mod training;
mod view;

pub use backend::{BATCH_TOKENS, Backend, Mask, RopeTable};
pub use cache::{Cache, cache_bytes};
pub use cache_types::{CacheCodec, CacheTypes};
pub use chat::ChatTemplate;
pub use chunks::{CHUNK_TOKENS, Chunks, Text};
pub use decoder::{Decoder, PROMPT_TOKENS, Path, Session};
pub(crate) use device::on_device;
pub use device::{Device, DeviceChoice};
pub use engine::memory_shortage;
pub use estimate::Estimate;
pub use generation::{decoder_on_cpu, decoder_on_gpu, with_decoder};
pub use gpu::{GpuBackend, GpuMatrix};
pub use model_set::ModelSet;
pub use pass::{ForwardPass, State};
pub use ready::{network_to_run, runnable, tokenizer_to_run};
pub use tokenizer::{TextStream, Tokenizer};
pub use training::TrainingBackend;
pub use view::{Place, Shaped, View, strips};
