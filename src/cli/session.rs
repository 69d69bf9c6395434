//! The flags that say how a model will be run, for working out its memory.

use super::values;
use crate::arch::ContextConfig;
use crate::format::{Format, registry};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Memory")]
pub struct Args {
    /// Count the memory that llama.cpp takes with a context of so many tokens
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    context: Option<u32>,

    /// The type of the cache's keys [default: f16]
    #[arg(long, value_name = "TYPE", requires = "context", value_parser = values::format(Format::can_encode), hide_possible_values = true)]
    cache_type_k: Option<&'static Format>,

    /// The type of its values [default: f16]
    #[arg(long, value_name = "TYPE", requires = "context", value_parser = values::format(Format::can_encode), hide_possible_values = true)]
    cache_type_v: Option<&'static Format>,
}

impl Args {
    pub fn session(&self) -> Option<ContextConfig> {
        let [keys, values] = [self.cache_type_k, self.cache_type_v].map(|format| format.unwrap_or(&registry::F16));
        Some(ContextConfig { context: self.context?.into(), keys, values })
    }
}
