//! The flags that say where a model runs.

use crate::error::{Result, ensure};
use crate::forward::DeviceChoice;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    Auto,
    Cpu,
    Gpu,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Where to run the model on text; auto takes a real GPU if there is one, and never a software one
    #[arg(long, default_value = "auto", ignore_case = true)]
    device: Kind,

    /// That GPU: part of a name, or an index, from `qtool adapters`
    #[arg(long, value_name = "NAME|INDEX")]
    adapter: Option<String>,
}

impl Args {
    pub fn choice(&self) -> Result<DeviceChoice> {
        ensure!(
            self.device != Kind::Cpu || self.adapter.is_none(),
            Invalid,
            "--adapter names a GPU, and --device is cpu"
        );
        Ok(match self.device {
            Kind::Cpu => DeviceChoice::Cpu,
            Kind::Auto if self.adapter.is_none() => DeviceChoice::Auto,
            Kind::Auto | Kind::Gpu => DeviceChoice::Gpu(self.adapter.clone()),
        })
    }
}
