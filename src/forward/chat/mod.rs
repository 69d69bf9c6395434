//! Conversations, as the text that a model sees.

mod conversation;
mod template;
mod tojson;

pub use conversation::Conversation;
pub use template::ChatTemplate;
