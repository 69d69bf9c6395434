//! Starting the threads that do the work.

use crate::error::{Error, Remedy, Result};

pub const MOST: usize = 1024;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Threads to work with; running a model takes at most one for each CPU [default, or 0: one for each CPU]
    #[arg(long, value_name = "N")]
    pub threads: Option<u16>,
}

/// Left to start themselves, they would panic if they could not.
pub fn start(asked: Option<u16>, most: usize) -> Result<()> {
    let threads = asked.filter(|&threads| threads > 0).map_or(cpus(), usize::from).min(most);
    let started = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
    started.map_err(|cause| Error::no_threads(cause).with_remedy(Remedy::FewerThreads))
}

/// The most for a job that runs a model: the threads of a matrix product spin while they wait, so one that has no core holds
/// up all the others.
pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
