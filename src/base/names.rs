//! Looking up what a user typed: any letter case, `-` for `_`, and a suggestion for a near miss.

use std::fmt;

crate::error::always_of_kind!(Invalid: UnknownName);

const LONGEST_COMPARED: usize = 256;

/// A name that is not in its list.
#[derive(Clone, Debug, thiserror::Error)]
pub struct UnknownName {
    kind: &'static str,
    typed: String,
    nearest: Option<String>,
}

impl fmt::Display for UnknownName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unknown {} {:?}", self.kind, self.typed)?;
        match &self.nearest {
            Some(nearest) => write!(f, "; did you mean {nearest}?"),
            None => Ok(()),
        }
    }
}

pub(crate) fn normalise(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

/// Finds `typed` among `known`, and suggests a name as `known` spells it.
pub(crate) fn find<'a, T>(
    kind: &'static str,
    typed: &str,
    known: impl IntoIterator<Item = (&'a str, T)>,
) -> Result<T, UnknownName> {
    let wanted = normalise(typed);
    let without_underscores = |name: &str| name.replace('_', "");
    let mut nearest = None;
    let mut least_distance = 3;
    for (name, item) in known {
        let normal = normalise(name);
        if normal == wanted {
            return Ok(item);
        }
        // Comparing takes the product of the lengths, and a file can hold a name of any length.
        if name.len().max(wanted.len()) > LONGEST_COMPARED {
            continue;
        }
        let distance = strsim::damerau_levenshtein(&without_underscores(&normal), &without_underscores(&wanted));
        if distance < least_distance {
            (nearest, least_distance) = (Some(name.to_owned()), distance);
        }
    }
    Err(UnknownName { kind, typed: typed.to_owned(), nearest })
}
