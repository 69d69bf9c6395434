//! Choosing where a model runs, and going on without a GPU that fails.

use std::sync::{Arc, Mutex, MutexGuard};

use super::backend::Arithmetic;
use super::cpu::Cpu;
use super::gpu::Card;
use crate::error::{ErrorKind, Result};
use crate::gpu::{Gpu, adapter};
use crate::lock::locked;
use crate::monitor::Monitor;

#[derive(Clone, PartialEq)]
pub enum DeviceChoice {
    /// A GPU if there is a real one.
    Auto,
    Cpu,
    /// By part of its name or its index; by default the first. It may be a software one.
    Gpu(Option<String>),
}

pub struct Device {
    card: Mutex<Option<Arc<Card>>>,
    arithmetic: Arithmetic,
}

/// `on_device!(device, monitor, |backend| work)`. A closure cannot be generic, so this makes one for each backend.
macro_rules! on_device {
    ($device:expr, $monitor:expr, |$backend:ident| $work:expr) => {
        $device.run($monitor, |$backend| $work, |$backend| $work)
    };
}
pub(crate) use on_device;

impl Device {
    pub fn open(choice: &DeviceChoice, arithmetic: Arithmetic, monitor: &dyn Monitor) -> Result<Self> {
        let open = |adapter| Card::new(Gpu::open(adapter)?, arithmetic);
        let card = match choice {
            DeviceChoice::Cpu => None,
            DeviceChoice::Gpu(name) => Some(open(adapter::choose(name.as_deref())?)?),
            DeviceChoice::Auto => {
                let card = adapter::list().into_iter().find(|adapter| !adapter.info.is_software()).map(open);
                card.and_then(|card| card.inspect_err(|error| monitor.warn(&format!("{error}; using the CPU"))).ok())
            }
        };
        Ok(Self { card: card.map(Arc::new).into(), arithmetic })
    }

    pub fn card(&self) -> Option<Arc<Card>> {
        self.slot().clone()
    }

    pub fn give_up_card(&self, why: impl std::fmt::Display, monitor: &dyn Monitor) {
        monitor.warn(&format!("{why}; using the CPU"));
        self.slot().take();
    }

    pub fn describe(&self) -> String {
        self.card().map_or_else(|| "the CPU".into(), |card| card.info().describe())
    }

    /// The work must bear being started again.
    pub fn run<T>(
        &self,
        monitor: &dyn Monitor,
        on_card: impl FnOnce(&Card) -> Result<T>,
        on_cpu: impl FnOnce(&Cpu) -> Result<T>,
    ) -> Result<T> {
        match self.card().map(|card| on_card(&card)) {
            Some(Err(error)) if error.kind == ErrorKind::Gpu => self.give_up_card(error, monitor),
            Some(result) => return result,
            None => {}
        }
        on_cpu(&Cpu::new(self.arithmetic == Arithmetic::Int8))
    }

    fn slot(&self) -> MutexGuard<'_, Option<Arc<Card>>> {
        locked(&self.card)
    }
}
