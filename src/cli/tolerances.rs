//! The flags that say how far a GPU result may be from the CPU's.

use std::path::PathBuf;

use super::values;
use crate::error::Result;
use crate::ops::Precision;
use crate::verify::{Overrides, Tolerances};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Tolerances")]
pub struct Args {
    /// Judge every kernel as one that rounds like this [default: as its manifest says; mixed for ggml]
    #[arg(long, value_name = "CLASS", value_parser = values::named(Precision::ALL.map(Precision::name), Precision::by_name))]
    precision: Option<Precision>,

    /// A result passes if |got - want| <= atol + rtol * size
    #[arg(long, value_name = "X", value_parser = values::limit, allow_negative_numbers = true)]
    atol: Option<f64>,

    /// The size is the block's largest weight for dequant, and norm(row) * norm(input) for sums
    #[arg(long, value_name = "X", value_parser = values::limit, allow_negative_numbers = true)]
    rtol: Option<f64>,

    /// The limit on a case's squared error, as a share of its squared results
    #[arg(long, value_name = "X", value_parser = values::limit, allow_negative_numbers = true)]
    nmse: Option<f64>,

    /// A TOML file that sets those three by op and format; the flags win over it
    #[arg(long = "tolerances", value_name = "FILE")]
    pub file: Option<PathBuf>,
}

impl Args {
    pub fn load(&self) -> Result<Tolerances> {
        let flags = Overrides { atol: self.atol, rtol: self.rtol, nmse: self.nmse };
        let mut tolerances = Tolerances::new(self.file.as_deref(), flags)?;
        tolerances.precision = self.precision;
        Ok(tolerances)
    }

    /// Each flag with its value, if it was given.
    pub fn flags(&self) -> [(&'static str, Option<String>); 5] {
        let limit = |limit: Option<f64>| limit.map(|limit| format!("{limit:e}"));
        let file = self.file.as_ref().map(|path| path.display().to_string());
        [
            ("--precision", self.precision.map(|precision| precision.name().into())),
            ("--tolerances", file),
            ("--atol", limit(self.atol)),
            ("--rtol", limit(self.rtol)),
            ("--nmse", limit(self.nmse)),
        ]
    }
}
