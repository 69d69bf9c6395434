//! How the passages that a model writes begin.
//!
//! Left to itself, a model writes little but everyday prose. A matrix that is fitted to that alone does far worse on source code
//! and on arithmetic, so most passages are led into another kind of text.

use fastrand::Rng;

use crate::error::Result;
use crate::forward::Tokenizer;

/// A kind of passage.
pub struct Genre {
    /// A random word takes the place of each `@`, and a random number that of each `#`. That is what makes the text varied.
    openings: &'static [&'static str],
    /// Whether the opening is a user's, in a model that has a chat template.
    pub is_chat: bool,
    /// Whether good text of this kind repeats itself a great deal.
    pub is_repetitive: bool,
}

const ANYTHING: Genre = Genre { openings: &["@"], is_chat: false, is_repetitive: false };

const SMALL_TALK: Genre = Genre { is_chat: true, ..ANYTHING };

const REQUESTS: Genre = Genre {
    openings: &[
        "Write a function that takes a@ and",
        "Solve this step by step. There are #@ in",
        "Why does this fail?\n\n```\ndef@(",
        "Give me a table, and then JSON, of # kinds of@",
        "Translate into another language:@",
        "How much is #% of #, if the@",
    ],
    ..SMALL_TALK
};

const CODE: Genre = Genre {
    openings: &[
        "class@:\n    def __init__(self,@):\n        if@ is None:\n            return\n        self.",
        "static int@(const char *@) {\n    for (int i = 0; i < n; i++) {\n        if (",
        "\"\"\"Tools for@.\"\"\"\n\nimport os\nimport",
        "function@(options) {\n  const@ = {\n    name: \"@\",\n    items: [",
        "    def@(self,@=None):\n        \"\"\"Return the",
        "    /** Returns the@ of this@. */\n    public",
        "def@(@, limit=#):\n    try:\n        for",
        "/// A@.\npub struct@ {\n    pub",
    ],
    is_chat: false,
    is_repetitive: true,
};

const SUMS: Genre = Genre {
    openings: &[
        "Problem #. A shop sells@ at $# each. On Monday",
        "Exercise: Sam has #@ and gets # more each day. How many",
        "Q: A@ takes # hours to go # miles.",
        "Example #. Let $f(x) = #x^2 -",
        "Worked answer: the@ costs # + # =",
    ],
    is_chat: false,
    is_repetitive: true,
};

const FACTS: Genre = Genre {
    openings: &[
        "The@ (born 19#) is",
        "History\n\nIn 18#, the@",
        "Abstract. We study@",
        "@ was first released on",
        "BREAKING:@",
    ],
    ..ANYTHING
};

/// Passages take these in turn.
const GENRES: [&Genre; 9] = [&SMALL_TALK, &CODE, &ANYTHING, &SUMS, &FACTS, &REQUESTS, &CODE, &ANYTHING, &SUMS];

impl Genre {
    pub fn of_passage(number: usize) -> &'static Self {
        GENRES[number % GENRES.len()]
    }

    /// One of its openings, filled in. `words` are the tokens that may be drawn.
    pub fn open(&self, tokenizer: &Tokenizer, words: &[u32], rng: &mut Rng) -> Result<Vec<u32>> {
        let mut opening = self.openings[rng.usize(..self.openings.len())].to_string();
        while opening.contains('#') {
            opening = opening.replacen('#', &rng.u32(10..100).to_string(), 1);
        }
        let mut tokens = Vec::new();
        for (index, part) in opening.split('@').enumerate() {
            tokens.extend((index > 0).then(|| words[rng.usize(..words.len())]));
            tokens.extend(if part.is_empty() { Vec::new() } else { tokenizer.tokenize(part)? });
        }
        Ok(tokens)
    }
}
