//! A vocabulary that is being changed.

use crate::base::text::printable;
use crate::error::{Result, bail, error};
use crate::model::{Metadata, Value};

pub const TOKENS: &str = "tokenizer.ggml.tokens";
pub const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";

/// Each list is empty if the file lacks it.
pub struct Tokens {
    texts: Vec<Value>,
    types: Vec<Value>,
}

impl Tokens {
    pub fn of(metadata: &Metadata) -> Self {
        let [texts, types] =
            [TOKENS, TOKEN_TYPES].map(|key| metadata.array(key).into_iter().flat_map(|all| all.iter()).collect());
        Self { texts, types }
    }

    /// A token is named by its id or its text. A number is an id.
    pub fn id_of(&self, token: &str) -> Result<usize> {
        let text = Value::from(token);
        match token.trim().parse::<usize>() {
            _ if self.texts.is_empty() => bail!(Invalid, "the file has no {TOKENS}"),
            Ok(id) if id < self.texts.len() => Ok(id),
            Ok(id) => bail!(Invalid, "there is no token {id}: the vocabulary has {}", self.texts.len()),
            Err(_) => (self.texts.iter().position(|one| *one == text))
                .ok_or_else(|| error!(Invalid, "no token has the text \"{}\"", printable(token.as_bytes()))),
        }
    }

    /// Changes a token's entry under one of the two keys. Returns its id, and what the entry was.
    pub fn set(&mut self, key: &str, token: &str, after: Value) -> Result<(usize, Value)> {
        let id = self.id_of(token)?;
        let entries = if key == TOKENS { &mut self.texts } else { &mut self.types };
        let place = entries.get_mut(id).filter(|before| before.value_type() == after.value_type());
        let place = place.ok_or_else(|| error!(Damaged, "{key} has no {} for token {id}", after.describe_type()))?;
        Ok((id, std::mem::replace(place, after)))
    }

    pub fn store(self, metadata: &mut Metadata) {
        for (key, entries) in [(TOKENS, self.texts), (TOKEN_TYPES, self.types)] {
            if !entries.is_empty() {
                metadata.replace(key, Value::array(entries));
            }
        }
    }
}
