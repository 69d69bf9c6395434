//! One of ggml's back ends, opened on a device.

use std::cell::Cell;
use std::ffi::c_int;
use std::time::Instant;

use super::api::{Api, Handle, Library, Text};
use super::install::Installation;
use super::type_table;
use crate::error::{Result, error};
use crate::format::Format;

pub struct Backend {
    pub api: Api,
    pub device: Handle,
    handle: Cell<Handle>,
    is_software: bool,
    pub is_slow: bool,
    pub last_busy: Cell<Option<Instant>>,
    types: Vec<(&'static Format, c_int)>,
    /// What the protocol says before it is ready.
    pub facts: Vec<(&'static str, String)>,
}

impl Backend {
    pub fn open(installation: &Installation, name: &str, wanted: &str) -> Result<Self> {
        let api = Api::load(&installation.base)?;
        let types = type_table::formats(&api)?;
        let registry = registry(installation, name)?;
        let device = choose_device(&api, registry, if name == "cpu" { "" } else { wanted })?;
        let handle = init(&api, device)?;
        // Its threads spin while they wait, so more of them than cores is ruinous.
        if let Some(set_threads) = (api.backend_reg_get_proc_address)(registry, c"ggml_backend_set_n_threads".as_ptr())
        {
            set_threads(handle, std::thread::available_parallelism().map_or(1, usize::from) as c_int);
        }

        let description = (api.backend_dev_description)(device).read();
        let kind = match (api.backend_dev_type)(device) {
            0 => "cpu",
            _ if description.contains("llvmpipe") || description.contains("SwiftShader") => "software",
            _ if ["blas", "zendnn"].contains(&name) => "cpu",
            _ => "other",
        };
        let version = |name| api.library.function::<extern "C" fn() -> Text>(name).map(|version| version().read());
        let driver = [Some("ggml".into()), version("ggml_version"), version("ggml_commit")];
        let mut facts = vec![
            ("device", description),
            ("kind", kind.into()),
            ("backend", name.into()),
            ("driver", driver.into_iter().flatten().filter(|part| part != "unknown").collect::<Vec<_>>().join(" ")),
            ("clock", "wall clock, around a graph".into()),
        ];
        if kind == "other" {
            let (mut free, mut total) = (0, 0);
            (api.backend_dev_memory)(device, &mut free, &mut total);
            facts.push(("memory", total.to_string()));
        }
        Ok(Self {
            api,
            device,
            handle: Cell::new(handle),
            is_software: kind == "software",
            is_slow: kind != "other",
            last_busy: Cell::new(None),
            types,
            facts,
        })
    }

    pub fn handle(&self) -> Handle {
        self.handle.get()
    }

    /// The Vulkan back end leaves freed buffers in the unused slots of its descriptor sets. That is allowed, but Mesa 22's
    /// lavapipe touches them and corrupts its heap. A new back end has new sets.
    pub fn start_case(&self) -> Result<()> {
        if self.is_software {
            (self.api.backend_free)(self.handle.replace(init(&self.api, self.device)?));
        }
        Ok(())
    }

    pub fn type_of(&self, format: &Format) -> Option<c_int> {
        self.types.iter().find(|(known, _)| *known == format).map(|(_, id)| *id)
    }
}

fn init(api: &Api, device: Handle) -> Result<Handle> {
    (api.backend_dev_init)(device, std::ptr::null())
        .non_null()
        .ok_or_else(|| error!(Gpu, "its device cannot be opened"))
}

/// Of a back end's libraries, the one that rates itself highest on this machine.
fn registry(installation: &Installation, name: &str) -> Result<Handle> {
    let score = |library: &Library| {
        library.function::<extern "C" fn() -> c_int>("ggml_backend_score").map_or(1, |score| score())
    };
    let opened = installation.libraries_of(name).map(|path| Library::open(path));
    let best = opened.max_by_key(|library| library.as_ref().map_or(-1, score));
    let library = best.transpose()?.filter(|library| score(library) > 0);
    let library = library.ok_or_else(|| error!(Unsupported, "it does not run on this machine"))?;

    let short = match name {
        "vulkan" => "vk",
        "hip" | "musa" => "cuda",
        _ => name,
    };
    // A plug-in has the first, and a library that programs link to has the second.
    let entries = ["ggml_backend_init".into(), format!("ggml_backend_{short}_reg")];
    let entry = entries.iter().find_map(|entry| library.function::<extern "C" fn() -> Handle>(entry));
    let entry = entry.ok_or_else(|| error!(Unsupported, "it has neither {} nor {}", entries[0], entries[1]))?;
    entry().non_null().ok_or_else(|| error!(Gpu, "it found no device"))
}

fn choose_device(api: &Api, registry: Handle, wanted: &str) -> Result<Handle> {
    let mut devices =
        (0..(api.backend_reg_dev_count)(registry)).map(|index| (api.backend_reg_dev_get)(registry, index));
    let is_named =
        |device: &Handle| (api.backend_dev_description)(*device).read().to_lowercase().contains(&wanted.to_lowercase());
    let found = match wanted.parse::<usize>() {
        Ok(index @ ..100) => devices.nth(index),
        _ => devices.find(is_named),
    };
    let which = if wanted.is_empty() { String::new() } else { format!(" that matches {wanted:?}") };
    found.ok_or_else(|| error!(Gpu, "it found no device{which}"))
}
