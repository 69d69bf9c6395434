//! The model that a run starts from: a file or a folder as it is, an adapter for a base, or a model with adapters merged in.

use super::options::{Contents, QuantizeOptions};
use crate::arch::drafts;
use crate::arch::roles::adapted_matrix;
use crate::error::{Context, Result, bail, ensure};
use crate::forward::with_adapter;
use crate::import::{self, Imported, adapter};
use crate::model::{Model, is_remote};
use crate::transform::{Scales, merged, named_for_adapter, unequalized};

pub fn open(options: &QuantizeOptions) -> Result<Imported> {
    let input = &options.input;
    ensure!(
        options.dry_run || !is_remote(input),
        Invalid,
        "{} is a URL, which only a dry run reads; download it",
        input.display()
    );
    if let Some(base) = &options.base {
        return for_base(options, &import::open(base)?.model);
    }
    let Imported { mut model, mut warnings, in_projector } = match options.contents {
        Contents::TextModel => import::open(input)?,
        Contents::Projector => import::open_projector(input)?,
        // The import's warnings are about the whole model.
        Contents::DraftLayers => Imported::new(drafts::alone(&unequalized(&import::open(input)?.model)?)?, Vec::new()),
        Contents::TensorsOnly => import::open_tensors_only(input)?,
    };
    let scales = Scales::of(model.metadata())?;
    for (path, scale) in &options.adapters {
        let check = |model: &Model, adapter: &Model| {
            if options.plan.allow_requantize { Ok(()) } else { check_not_quantized(model, adapter) }
        };
        let adapted = with_adapter(&model, &scales, (path, *scale), check)?;
        warnings.extend(adapted.warnings);
        model = named_for_adapter(&adapted.model, &adapter::name_of(path), *scale);
    }
    Ok(Imported { model, warnings, in_projector })
}

fn check_not_quantized(model: &Model, adapter: &Model) -> Result<()> {
    let changed =
        adapter.tensors().iter().filter_map(|factor| adapter::matrix_of(model, adapted_matrix(&factor.name())?));
    if let Some(tensor) = changed.map(|tensor| tensor.unscaled()).find(|tensor| tensor.format().is_quantized()) {
        let (name, format) = (tensor.name(), tensor.format());
        bail!(
            Invalid + AllowRequantize,
            "tensor {name} is already quantized, as {format}, so a merged model loses quality twice"
        );
    }
    Ok(())
}

fn for_base(options: &QuantizeOptions, base: &Model) -> Result<Imported> {
    let (scales, base, subject) = (Scales::of(base.metadata())?, &unequalized(base)?, options.input.display());
    let Imported { model: adapter, warnings, .. } = adapter::open(&options.input, base)?;
    let adapter = scales.undo_in_adapter(adapter, base).context(&subject)?;
    for name in adapter.tensors().iter().map(|tensor| tensor.name()) {
        let is_loadable = adapted_matrix(&name).is_some_and(|matrix| base.tensor(matrix).is_some());
        ensure!(is_loadable, Unsupported + MergeAdapter, "{subject}: llama.cpp cannot apply its {name} to that model");
    }
    // This checks every shape.
    merged(base, &adapter, 1.0).context(subject)?;
    Ok(Imported::new(scales.apply_to_adapter(&adapter, base)?.drawing_on(base), warnings))
}
