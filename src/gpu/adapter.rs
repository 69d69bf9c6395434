//! Finding the adapters, and choosing one.

use serde::{Deserialize, Serialize};
use wgpu::{DeviceType, Features};

use super::GpuError;
use crate::base::text::printable;

pub struct Adapter {
    pub(super) handle: wgpu::Adapter,
    pub info: AdapterInfo,
}

/// What reports say about an adapter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AdapterInfo {
    pub name: String,
    /// `discrete`, `integrated`, `virtual`, `other`, `software` or `cpu`.
    pub kind: String,
    pub backend: String,
    pub driver: String,
    /// The least and the greatest size, if the adapter has subgroups.
    pub subgroup_sizes: Option<[u32; 2]>,
    pub timestamps: bool,
    pub max_binding_bytes: u64,
    /// The card's own memory, where its driver says.
    pub memory_bytes: Option<u64>,
}

/// From the most preferred to the least.
const KINDS: [(DeviceType, &str); 5] = [
    (DeviceType::DiscreteGpu, "discrete"),
    (DeviceType::IntegratedGpu, "integrated"),
    (DeviceType::VirtualGpu, "virtual"),
    (DeviceType::Other, "other"),
    (DeviceType::Cpu, "software"),
];

impl AdapterInfo {
    pub fn is_software(&self) -> bool {
        self.kind == "software"
    }

    /// How much arithmetic it may be given at once. Windows and amdgpu reset a GPU that is busy for two seconds; the limits
    /// are ggml's, for a card and for an integrated GPU of eight compute units.
    pub fn flops_at_once(&self) -> u64 {
        if self.kind == "discrete" || self.is_software() { 200_000_000_000 } else { 16_000_000_000 }
    }

    /// Whether all that it holds comes out of the host's free memory. Other integrated GPUs may have a part set aside.
    pub fn has_unified_memory(&self) -> bool {
        self.backend == "metal" && self.kind == "integrated"
    }

    /// Whether full-size cases would take too long on it.
    pub fn is_slow(&self) -> bool {
        self.is_software() || self.kind == "cpu"
    }

    /// Runtimes name one card alike, but for what they add in brackets.
    pub fn is_same_card(&self, other: &Self) -> bool {
        let card = |info: &Self| info.name.split('(').next().unwrap_or("").trim().to_lowercase();
        card(self) == card(other) && (self.kind == "cpu") == (other.kind == "cpu")
    }

    /// One line, which says so if this is no real GPU.
    pub fn describe(&self) -> String {
        let software = if self.is_software() { ", a software adapter" } else { "" };
        printable(format!("{} ({}, {}){software}", self.name, self.backend, self.driver).as_bytes())
    }
}

/// Every adapter, the preferred one first.
pub fn list() -> Vec<Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    // The same in debug builds as in release; wgpu's own variables can still turn validation layers on.
    descriptor.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(descriptor.with_env());
    let handles = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));

    let mut adapters = Vec::new();
    for (device_type, kind) in KINDS {
        for handle in handles.iter().filter(|handle| handle.get_info().device_type == device_type) {
            let (info, features) = (handle.get_info(), handle.features());
            let info = AdapterInfo {
                name: info.name,
                kind: kind.to_owned(),
                backend: info.backend.to_str().to_owned(),
                driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
                subgroup_sizes: features
                    .contains(Features::SUBGROUP)
                    .then_some([info.subgroup_min_size, info.subgroup_max_size]),
                timestamps: features.contains(Features::TIMESTAMP_QUERY),
                max_binding_bytes: handle.limits().max_storage_buffer_binding_size,
                memory_bytes: if device_type == DeviceType::Cpu { None } else { super::memory::bytes_of(handle) },
            };
            adapters.push(Adapter { handle: handle.clone(), info });
        }
    }
    adapters
}

/// The adapter with this index in [`list`], or the first with this in its name; by default the first.
pub fn choose(wanted: Option<&str>) -> Result<Adapter, GpuError> {
    let mut adapters = list();
    if adapters.is_empty() {
        return Err(GpuError::NoAdapter);
    }
    let Some(wanted) = wanted else { return Ok(adapters.remove(0)) };
    let found = match wanted.parse::<usize>() {
        // A longer number is a model's, as in `--adapter 4090`.
        Ok(index @ ..100) => (index < adapters.len()).then_some(index),
        _ => adapters.iter().position(|adapter| adapter.info.name.to_lowercase().contains(&wanted.to_lowercase())),
    };
    found.map(|index| adapters.remove(index)).ok_or_else(|| GpuError::NoSuchAdapter(wanted.to_owned()))
}
