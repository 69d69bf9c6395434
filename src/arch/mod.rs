//! What the tensors of a model are for. Each family of models is one file, which gives a typed [`Network`].
//!
//! Import, the forward pass and everything built on them work from that, and spell no tensor's name. [`roles`] and
//! [`kept`], which have other quantizers' rules, go by names, since they must work on any GGUF.

mod builder;
mod checkpoint;
mod config;
pub mod diffusion;
pub mod drafts;
mod families;
mod family;
pub mod kept;
pub mod keys;
mod layout;
pub mod loader;
mod matrices;
mod memory;
mod network;
pub mod projectors;
pub mod roles;
pub mod scale_tensors;
mod site_table;
pub mod standard;
pub mod vocabulary;

pub use checkpoint::Renamed;
pub use config::Conversion;
#[cfg(test)]
pub use families::model_types;
pub use families::{family_of, family_of_model_type, gguf_name, variant_of};
pub use family::Family;
pub use layout::{Layout, Sizes};
pub use matrices::{MatrixRole, MatrixRoles};
pub use memory::{ContextConfig, Memory};
pub use network::*;

pub use site_table::{SiteTable, from_eighths, to_eighths};
