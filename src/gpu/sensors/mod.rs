//! A card's power, temperature and clock, where its driver gives them.

mod hwmon;
#[cfg(any(target_os = "linux", windows))]
mod nvml;
mod reading;

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

pub use reading::Reading;

use super::Gpu;

const INTERVAL: Duration = Duration::from_millis(200);

pub struct Sensors(Box<dyn Fn() -> Reading + Sync>);

impl Sensors {
    pub fn of(gpu: &Gpu) -> Option<Self> {
        #[cfg(any(target_os = "linux", windows))]
        if gpu.is_nvidia
            && let Some(read) = nvml::open(&gpu.pci_bus_id, &gpu.info.name)
        {
            return Some(Self(Box::new(read)));
        }
        Self::of_pci_device(&Path::new("/sys/bus/pci/devices").join(&gpu.pci_bus_id))
    }

    fn of_pci_device(device: &Path) -> Option<Self> {
        let folder = hwmon::folder_of(device)?;
        Some(Self(Box::new(move || hwmon::read(&folder))))
    }

    /// Does the work, and takes readings from its start to its end, each with its time.
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<(Duration, Reading)>) {
        let started = Instant::now();
        let read = || {
            let reading = self.0();
            (started.elapsed(), reading)
        };
        let (mut readings, (working, finished)) = (vec![read()], mpsc::channel::<()>());
        let result = std::thread::scope(|scope| {
            let readings = &mut readings;
            // If there is no thread to spare, the first reading and the last must do.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                while finished.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    readings.push(read());
                }
            });
            let _working = working;
            work()
        });
        readings.push(read());
        (result, readings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The files and units are those of the kernel's hwmon interface.
    #[test]
    fn hwmon_is_read_before_and_after_the_work() {
        let device = tempfile::tempdir().unwrap();
        assert!(Sensors::of_pci_device(device.path()).is_none());
        let folder = device.path().join("hwmon/hwmon3");
        std::fs::create_dir_all(&folder).unwrap();
        let set = |name: &str, text: &str| std::fs::write(folder.join(name), text).unwrap();
        set("power1_average", "212000000\n");
        set("temp1_input", "61500\n");
        set("freq1_input", "2400000000\n");

        let sensors = Sensors::of_pci_device(device.path()).unwrap();
        let ((), readings) = sensors.watch(|| set("energy1_input", "5000000\n"));
        let first = Reading { watts: Some(212.0), joules: None, celsius: Some(61.5), clock_mhz: Some(2400.0) };
        assert_eq!(readings[0].1, first);
        assert_eq!(readings.last().unwrap().1, Reading { joules: Some(5.0), ..first });
    }
}
