//! A manifest's formats: qtool's by name, and its own by a build of ggml or by a codec command.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::base::names::normalise;
use crate::base::patience::Patience;
use crate::error::{Context, Result, bail};
use crate::format::foreign::{Codec, Foreign};
use crate::format::{Format, registry};
use crate::runner::ggml::Build;
use crate::runner::launch::Launch;

/// Too much output is told by its size. Only far too much is left unread.
const SPARE_OUTPUT_BYTES: u64 = 1 << 26;

#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum FormatEntry {
    Known(&'static Format),
    Defined(Definition),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    name: String,
    ggml: Option<PathBuf>,
    block_weights: Option<usize>,
    block_bytes: Option<usize>,
    codec: Option<Vec<String>>,
    /// Whether some bit patterns are no blocks, so that a kernel gets only what the encoder writes.
    #[serde(default)]
    encoded_only: bool,
}

struct CommandCodec(Launch);

impl TryFrom<toml::Value> for FormatEntry {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value {
            // What another manifest defines is not in scope, or the order of the two would matter.
            toml::Value::String(name) => Format::built_in(&name).map(Self::Known).map_err(|error| {
                format!("{error}\nA format of your own is a table, such as {{ name = {name:?}, ggml = \"FOLDER\" }}")
            }),
            table => table.try_into().map(Self::Defined).map_err(|error: toml::de::Error| error.message().to_owned()),
        }
    }
}

impl FormatEntry {
    /// This does not run a codec.
    pub fn resolve(&self, folder: &Path, patience: Patience) -> Result<&'static Format> {
        match self {
            Self::Known(format) => Ok(format),
            Self::Defined(definition) => {
                definition.resolve(folder, patience).with_context(|| format!("format {:?}", definition.name))
            }
        }
    }
}

impl Definition {
    fn resolve(&self, folder: &Path, patience: Patience) -> Result<&'static Format> {
        match (&self.ggml, &self.codec, self.block_weights, self.block_bytes) {
            (Some(build), None, None, None) if !self.encoded_only => {
                Build::open(&folder.join(build), patience)?.format(&self.name)
            }
            (None, Some(words), Some(weights), Some(bytes)) => {
                let launch = Launch::of_user(words, folder, patience)?;
                let origin = format!("{words:?} in {:?}, {weights} in {bytes}, {}", launch.folder, self.encoded_only);
                let foreign = Foreign::new(origin, Box::new(CommandCodec(launch)), true, !self.encoded_only);
                registry::define(&normalise(&self.name), (weights, bytes), foreign)
            }
            _ => bail!(
                Invalid,
                "beside its `name`, give either `ggml` alone, or `codec`, `block_weights` and `block_bytes`"
            ),
        }
    }
}

impl CommandCodec {
    fn apply(&self, verb: &str, input: &[u8], output: &mut [u8]) -> Result<(), String> {
        let mut launch = self.0.clone();
        launch.arguments.push(verb.into());
        let bytes =
            launch.output(input, output.len() as u64 + SPARE_OUTPUT_BYTES).map_err(|error| error.to_string())?;
        if bytes.len() != output.len() {
            return Err(format!(
                "for {} bytes it wrote {}, and should write {}",
                input.len(),
                bytes.len(),
                output.len()
            ));
        }
        output.copy_from_slice(&bytes);
        Ok(())
    }
}

impl Codec for CommandCodec {
    fn decode(&self, blocks: &[u8], weights: &mut [f32]) -> Result<(), String> {
        self.apply("decode", blocks, bytemuck::cast_slice_mut(weights))
    }

    fn encode(&self, weights: &[f32], blocks: &mut [u8]) -> Result<(), String> {
        self.apply("encode", bytemuck::cast_slice(weights), blocks)
    }
}
