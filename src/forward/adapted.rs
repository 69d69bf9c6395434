//! A model with a LoRA adapter, as it is run.

use std::path::Path;

use crate::error::{Context, Result};
use crate::import::{Imported, adapter};
use crate::model::Model;
use crate::transform::{Scales, merged, unequalized};

/// The result is not equalized. `scales` are those that the model had when the adapter was chosen for it. `check` is shown
/// the model and the adapter before they are merged.
pub fn with_adapter(
    model: &Model,
    scales: &Scales,
    (path, scale): (&Path, f32),
    check: impl FnOnce(&Model, &Model) -> Result<()>,
) -> Result<Imported> {
    let model = &unequalized(model)?;
    let Imported { model: adapter, warnings, .. } = adapter::open(path, model)?;
    let adapter = &scales.undo_in_adapter(adapter, model).context(path.display())?;
    check(model, adapter)?;
    let model = merged(model, adapter, scale).and_then(|model| adapter::with_its_vocabulary(path, &model));
    Ok(Imported::new(model.context(path.display())?, warnings))
}
