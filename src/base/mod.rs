//! What every other module may use, and that knows nothing of models.

pub mod expression;
pub mod handle;
pub mod lock;
pub mod memory;
pub mod monitor;
pub mod names;
pub mod patience;
pub mod text;
pub mod user_file;
