//! A build of ggml as a source of formats. Those that only it has become rows of the registry, with its CPU codecs.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::install::{Installation, no_backtrace};
use crate::base::lock::locked;
use crate::base::names;
use crate::base::patience::Patience;
use crate::error::{Context, Result, ensure, error};
use crate::format::foreign::{Codec, Foreign};
use crate::format::{Format, registry};
use crate::runner::interface::Stop;
use crate::runner::launch::Launch;
use crate::runner::process::Process;

/// The words and the files by which the process that has the library is asked.
pub(super) const TYPES: &str = "types";
pub(super) const DECODE: &str = "decode";
pub(super) const ENCODE: &str = "encode";
pub(super) const INPUT: &str = "input.bin";
pub(super) const OUTPUT: &str = "output.bin";

/// Rows of the registry last for the run, and so must the processes behind them.
static OPENED: Mutex<Vec<Arc<Build>>> = Mutex::new(Vec::new());

pub struct Build {
    base: PathBuf,
    /// Each of its types under its own name, with its format or why it has none.
    types: Vec<(String, Result<&'static Format, String>)>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct BuildType {
    pub id: u32,
    pub name: String,
    pub block_weights: usize,
    pub block_bytes: usize,
    pub can_decode: bool,
    pub can_encode: bool,
}

struct RemoteCodec {
    process: Arc<Process>,
    id: u32,
}

impl Build {
    /// From then on, its types are in the registry, and their ids are understood in a GGUF.
    pub fn open(folder: &Path, patience: Patience) -> Result<Arc<Self>> {
        let (base, mut opened) = (fs::canonicalize(Installation::find(folder)?.base)?, locked(&OPENED));
        if let Some(build) = opened.iter().find(|build| build.base == base) {
            return Ok(Arc::clone(build));
        }
        let mut launch = Launch::of_qtool(&["ggml-types".as_ref(), folder.as_ref()], patience)?;
        launch.environment.push(no_backtrace());
        let process = Arc::new(Process::start(launch).context(folder.display())?);
        let listed: Vec<BuildType> =
            serde_json::from_str(process.fact(TYPES).unwrap_or("")).context(folder.display())?;
        let add = |listed: BuildType| {
            let codec = Box::new(RemoteCodec { process: Arc::clone(&process), id: listed.id });
            let format = listed.format(&base.to_string_lossy(), codec);
            format.iter().for_each(|format| registry::add_type_id(listed.id, format));
            (listed.name, format.map_err(|error| error.to_string()))
        };
        let types = listed.into_iter().map(add).collect();
        let build = Arc::new(Self { base, types });
        opened.push(Arc::clone(&build));
        Ok(build)
    }

    pub fn formats(&self) -> impl Iterator<Item = &'static Format> {
        self.types.iter().filter_map(|(_, format)| format.clone().ok())
    }

    /// By its own name for it, or by qtool's.
    pub fn format(&self, name: &str) -> Result<&'static Format> {
        let own = self.types.iter().map(|(name, format)| (name.as_str(), format.clone()));
        let found = names::find("type of that build", name, own.chain(self.formats().map(|it| (it.name(), Ok(it)))))?;
        found.map_err(|reason| error!(Unsupported, "{name} cannot be used: {reason}"))
    }

    /// What its programs call a format.
    pub fn name_of(&self, format: &'static Format) -> Result<&str> {
        let found = self.types.iter().find(|(_, known)| *known == Ok(format));
        found.map(|(name, _)| name.as_str()).ok_or_else(|| error!(Unsupported, "it has no type that is {format}"))
    }

    /// A sentence for each type that cannot be tested.
    pub fn left_out(&self) -> impl Iterator<Item = String> {
        let sentence = |(name, format): &(String, Result<_, String>)| {
            Some(format!("its type {name} is left out: {}", format.as_ref().err()?))
        };
        self.types.iter().filter_map(sentence)
    }
}

impl BuildType {
    /// One of qtool's is known by its name and size, never by its id, which forks reuse.
    pub fn format(&self, origin: &str, codec: Box<dyn Codec>) -> Result<&'static Format> {
        let (name, sizes) = (names::normalise(&self.name), (self.block_weights, self.block_bytes));
        let ours = || Format::all().filter(|format| !format.is_foreign());
        // Forks call turbo3 `turbo3_0`, and give one name to blocks of different sizes.
        let spellings = [name.clone(), format!("{name}_b128"), format!("{name}_g128"), name.replace("_0", "")];
        let is_same = |format: &&Format| {
            spellings.iter().any(|name| name == format.name())
                && sizes == (format.block_weights(), format.block_bytes())
        };
        if let Some(format) = ours().find(is_same) {
            return Ok(format);
        }
        ensure!(self.can_decode, Unsupported, "the build has no decoder for it");
        let is_taken = Format::built_in(&name).is_ok();
        let name = if is_taken { format!("{name}_{}x{}", sizes.0, sizes.1) } else { name };
        registry::define(&name, sizes, Foreign::new(origin.into(), codec, self.can_encode, true))
    }
}

impl RemoteCodec {
    fn apply(&self, verb: &str, input: &[u8], output: &mut [u8]) -> Result<(), String> {
        let folder = tempfile::Builder::new().prefix("qtool-blocks-").tempdir().map_err(|error| error.to_string())?;
        fs::write(folder.path().join(INPUT), input).map_err(|error| error.to_string())?;
        self.process.request(&format!("{verb}:{}", self.id), folder.path()).map_err(Stop::into_reason)?;
        let read = fs::File::open(folder.path().join(OUTPUT))
            .and_then(|mut file| std::io::Read::read_exact(&mut file, output));
        read.map_err(|error| error.to_string())
    }
}

impl Codec for RemoteCodec {
    fn decode(&self, blocks: &[u8], weights: &mut [f32]) -> Result<(), String> {
        self.apply(DECODE, blocks, bytemuck::cast_slice_mut(weights))
    }

    fn encode(&self, weights: &[f32], blocks: &mut [u8]) -> Result<(), String> {
        self.apply(ENCODE, bytemuck::cast_slice(weights), blocks)
    }
}
