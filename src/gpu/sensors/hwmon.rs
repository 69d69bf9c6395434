//! Linux's hwmon, which the drivers of AMD and Intel fill in.

use std::path::{Path, PathBuf};

use super::reading::Reading;

pub fn folder_of(pci_device: &Path) -> Option<PathBuf> {
    pci_device.join("hwmon").read_dir().ok()?.filter_map(|entry| Some(entry.ok()?.path())).min()
}

pub fn read(folder: &Path) -> Reading {
    let value = |name: &str, per_unit: f64| {
        let text = std::fs::read_to_string(folder.join(name)).ok()?;
        Some(text.trim().parse::<i64>().ok()? as f64 / per_unit)
    };
    Reading {
        watts: value("power1_average", 1e6).or_else(|| value("power1_input", 1e6)),
        joules: value("energy1_input", 1e6),
        celsius: value("temp1_input", 1e3),
        clock_mhz: value("freq1_input", 1e6),
    }
}
