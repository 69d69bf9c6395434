//! What a projector's file has to say.

use super::config::Surroundings;
use super::tower::Tower;
use crate::arch::config::Conversion;
use crate::error::Result;

pub struct Projector {
    /// Values of `model_type` in the whole model's `config.json`.
    pub(super) model_types: &'static [&'static str],
    /// How the settings become metadata. The conversion starts with `vision_config`.
    pub convert_config: fn(&mut Conversion, Surroundings<'_>) -> Result<()>,
    /// The first is for pictures, and every checkpoint has it.
    pub(super) towers: &'static [Tower],
}

impl Projector {
    /// The keys that say which towers there are. A kind of projector that may have two names each apart.
    pub fn name_towers(&self, conversion: &mut Conversion) {
        for tower in self.towers.iter().filter(|tower| tower.is_in(&conversion.metadata)).collect::<Vec<_>>() {
            let section = if self.towers.len() > 1 { format!("{}.", tower.sense) } else { String::new() };
            conversion.set(&format!("{section}projector_type"), tower.kind.into());
        }
    }
}
