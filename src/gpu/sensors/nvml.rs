//! NVIDIA's management library, which comes with its driver.

use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};

use super::reading::Reading;

pub fn open(pci_bus_id: &str, name: &str) -> Option<impl Fn() -> Reading + use<>> {
    let nvml = Nvml::init().ok()?;
    let index = index_of(&nvml, pci_bus_id, name)?;
    Some(move || {
        let Ok(card) = nvml.device_by_index(index) else { return Reading::default() };
        Reading {
            watts: card.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1e3),
            joules: card.total_energy_consumption().ok().map(|millijoules| millijoules as f64 / 1e3),
            celsius: card.temperature(TemperatureSensor::Gpu).ok().map(f64::from),
            clock_mhz: card.clock_info(Clock::SM).ok().map(f64::from),
        }
    })
}

/// Some backends do not know the bus. The name then serves, if only one card has it.
fn index_of(nvml: &Nvml, pci_bus_id: &str, name: &str) -> Option<u32> {
    if !pci_bus_id.is_empty() {
        return nvml.device_by_pci_bus_id(pci_bus_id).ok()?.index().ok();
    }
    let has_name = |&index: &u32| nvml.device_by_index(index).and_then(|card| card.name()).is_ok_and(|its| its == name);
    let named = Vec::from_iter((0..nvml.device_count().ok()?).filter(has_name));
    if let [only] = named[..] { Some(only) } else { None }
}
