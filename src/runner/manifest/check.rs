//! Checking that a manifest makes sense, and agrees with its shader.

use super::schema::{Binding, Contents, Manifest, Step};
use super::variables::Variable;
use crate::error::{Context, Result, bail, ensure};
use crate::format::Format;
use crate::gpu::Module;
use crate::ops::{Feature, InModel, InputPrecision, Problem};

const MAX_ROWS: u32 = 1 << 24;
const MAX_COLS: u32 = 1 << 17;
const MAX_WEIGHTS: u64 = 1 << 30;
const MAX_TOKENS: u32 = 512;

pub fn check(manifest: &Manifest) -> Result<()> {
    ensure!(!manifest.formats.is_empty(), Invalid, "`format` names no format");
    ensure!(!manifest.ops.is_empty(), Invalid, "`op` names no op");
    let shapes = &manifest.shapes;
    for (name, sizes, limit) in
        [("rows", &shapes.rows, MAX_ROWS), ("cols", &shapes.cols, MAX_COLS), ("tokens", &shapes.tokens, MAX_TOKENS)]
    {
        ensure!(sizes.iter().all(|size| size.get() <= limit), Invalid, "`shapes.{name}` may be {limit} at most");
    }
    let largest = |sizes: &[std::num::NonZeroU32]| sizes.iter().max().map_or(1, |size| u64::from(size.get()));
    ensure!(
        largest(&shapes.rows) * largest(&shapes.cols) <= MAX_WEIGHTS,
        Invalid,
        "`shapes` may come to {MAX_WEIGHTS} weights at most"
    );
    ensure!(!manifest.subgroup_range().is_empty(), Invalid, "`min_subgroup_size` is above `max_subgroup_size`");
    for format in &manifest.formats {
        let has_cases = manifest.ops.iter().any(|op| op.operation().is_defined_for(format));
        ensure!(has_cases, Invalid, "{} has no cases for {format}", manifest.ops[0].name());
    }
    manifest.rules.check(&[])?;
    manifest.formats.iter().chain(&manifest.value_formats).try_for_each(|format| check_format(manifest, format))?;
    let either = "give either `shader` or `command`";
    if manifest.command.is_none() {
        for (index, step) in manifest.steps.iter().enumerate() {
            ensure!(step.shader.is_some(), Invalid, "{either}");
            manifest.in_step(index, check_step(manifest, step))?;
        }
        return check_calling(manifest);
    }
    ensure!(manifest.steps.iter().all(|step| step.shader.is_none()), Invalid, "{either}");
    let is_bare = |step: &Step| {
        let lengths = [step.bindings.len(), step.include.len(), step.defines.len(), step.expressions().count()];
        lengths == [0; 4] && step.entry.is_none() && !step.is_per_token()
    };
    let has_no_layout = manifest.padding.is_none() && manifest.scratch.is_empty() && !manifest.interleaved_heads;
    ensure!(
        has_no_layout && manifest.steps.iter().all(is_bare),
        Invalid,
        "it has a `command`, and also keys that say how to call a shader"
    );
    Ok(())
}

impl Manifest {
    /// Says which pass an error is of, if there are several.
    pub fn in_step<T>(&self, index: usize, result: Result<T>) -> Result<T> {
        if self.steps.len() > 1 { result.with_context(|| format!("pass {}", index + 1)) } else { result }
    }
}

fn check_step(manifest: &Manifest, step: &Step) -> Result<()> {
    ensure!((1..=3).contains(&step.workgroups.len()), Invalid, "`workgroups` must have one, two or three counts");
    step.bindings
        .iter()
        .try_for_each(|it| check_binding(manifest, it).with_context(|| format!("binding {}", it.binding)))
}

fn check_binding(manifest: &Manifest, binding: &Binding) -> Result<()> {
    let Binding { holds, name, file, bytes, repack, .. } = binding;
    ensure!(name.is_some() == (*holds == Contents::Scratch), Invalid, "\"scratch\", and nothing else, has a `name`");
    ensure!(file.is_some() == (*holds == Contents::Table), Invalid, "\"table\", and nothing else, has a `file`");
    if let Some(name) = name {
        ensure!(manifest.scratch.contains_key(name), Invalid, "`scratch` gives no size for {name:?}");
    }
    if binding.is_repacked() {
        ensure!(binding.matrix().is_some(), Invalid, "only weights, keys and values can have `bytes` or `repack`");
        ensure!(bytes.is_empty() || repack.is_none(), Invalid, "give either `bytes` or `repack`");
        ensure!(manifest.padding.is_none(), Invalid, "weights that are repacked have no `padding`");
    }
    let values = manifest.value_formats.iter().filter(|_| *holds == Contents::Values);
    for format in manifest.formats.iter().chain(values) {
        let are_in_block = bytes.iter().all(|&[from, to]| from < to && to <= format.block_bytes());
        ensure!(
            are_in_block,
            Invalid,
            "each of `bytes` must go from a lower to a higher byte, {} at most for {format}",
            format.block_bytes()
        );
    }
    Ok(())
}

fn check_format(manifest: &Manifest, format: &Format) -> Result<()> {
    ensure!(format.can_decode(), Invalid, "qtool has no test cases for {format}");
    ensure!(
        format.rotate_input.is_some() || !manifest.binds(Contents::RotatedInput),
        Invalid,
        "{format} has no rotation to apply to an input"
    );
    let inside_block = manifest.padding.is_none_or(|padding| usize::from(padding.after) <= format.block_bytes());
    ensure!(inside_block, Invalid, "`padding.after` is beyond the {} bytes of a {format} block", format.block_bytes());
    let whole_blocks = manifest.shapes.cols.iter().all(|cols| format.fits_row(cols.get().into()));
    ensure!(whole_blocks, Invalid, "`shapes.cols` must be multiples of {format}'s block of {}", format.block_weights());
    Ok(())
}

fn check_calling(manifest: &Manifest) -> Result<()> {
    let is_told = |feature| feature == Feature::MaskBiases && manifest.binds(Contents::Mask);
    ensure!(
        manifest.features.iter().copied().all(is_told),
        Invalid,
        "a shader's `features` can only be \"mask_biases\", beside a binding of the mask; its bindings and `params` show the others"
    );
    manifest.ops.iter().try_for_each(|&op| check_contents(manifest, &op.problem(manifest.formats[0], 1, 32)))
}

fn check_contents(manifest: &Manifest, least: &Problem) -> Result<()> {
    let (binds, op) = (|contents| manifest.binds(contents), least.op().name());
    ensure!(binds(Contents::Output), Invalid, "no binding holds \"output\"");
    if least.operation().writes_cache() {
        let is_plain =
            !binds(Contents::Weights) && !binds(Contents::Gate) && !binds(Contents::Up) && manifest.padding.is_none();
        ensure!(is_plain, Invalid, "set_rows has no weights and no padding; bind \"cache\"");
        let is_exact =
            binds(Contents::Input) || binds(Contents::InputF16) && manifest.activations == Some(InputPrecision::F16);
        ensure!(is_exact, Invalid, "set_rows takes \"input\", or \"input_f16\" with `activations = \"f16\"`");
    } else if binds(Contents::Gate) || binds(Contents::Up) {
        let has_both = least.operation().in_model() == InModel::GatesWithUps;
        ensure!(has_both, Invalid, "only swiglu has \"gate\" and \"up\"; bind \"weights\"");
        ensure!(
            binds(Contents::Gate) && binds(Contents::Up) && !binds(Contents::Weights),
            Invalid,
            "bind both \"gate\" and \"up\", or \"weights\" alone"
        );
    } else {
        ensure!(binds(Contents::Weights), Invalid, "no binding holds \"weights\"");
    }
    let has_values = least.counts().value_format.is_some();
    ensure!(binds(Contents::Values) == has_values, Invalid, "attention, and no other op, binds \"values\"");
    ensure!(has_values || !binds(Contents::Mask), Invalid, "{op} has no mask");
    ensure!(has_values || !manifest.uses(&[Variable::Length]), Invalid, "only attention has a `length`");
    ensure!(least.operation().reads_cache() || !manifest.interleaved_heads, Invalid, "{op} has no heads to interleave");
    ensure!(has_values || !binds(Contents::Sinks), Invalid, "{op} has no sinks");
    match (least.operation().indices() > 0, binds(Contents::Indices) || binds(Contents::IndicesI64)) {
        (true, false) if has_values => ensure!(
            binds(Contents::Mask) || manifest.uses(&[Variable::Length]),
            Invalid,
            "{op} needs a binding that holds \"indices\" or \"mask\", or `length` in its `params`"
        ),
        (true, false) => bail!(Invalid, "{op} needs a binding that holds \"indices\""),
        (has_indices, is_bound) => ensure!(has_indices == is_bound, Invalid, "{op} has no indices"),
    }

    let forms = [Contents::Input, Contents::RotatedInput, Contents::InputF16, Contents::InputQ8_1];
    let inputs = forms.into_iter().filter(|&form| binds(form)).count();
    if least.input_floats() > 0 {
        ensure!(inputs == 1, Invalid, "bind one of \"input\", \"rotated_input\", \"input_f16\" and \"input_q8_1\"");
    } else {
        ensure!(inputs == 0 && manifest.activations != Some(InputPrecision::Int8), Invalid, "{op} has no input");
    }
    let uses_tokens = manifest.has_dispatch_per_token() || !manifest.shapes.tokens.is_empty();
    ensure!(least.operation().most_tokens() > 1 || !uses_tokens, Invalid, "{op} has no tokens");
    Ok(())
}

pub fn check_against_shader(step: &Step, module: &Module) -> Result<()> {
    for slot in module.slots() {
        let entries =
            step.bindings.iter().filter(|entry| (entry.group, entry.binding) == (slot.group, slot.binding)).count();
        ensure!(
            entries == 1,
            Invalid,
            "the shader uses binding {} of group {}, and `bindings` has {entries} entries for it",
            slot.binding,
            slot.group
        );
    }
    let (wanted, given) = (module.parameter_words, step.params.len());
    ensure!(
        given >= wanted,
        Invalid,
        "the shader has {wanted} words of uniforms or push constants, and `params` gives {given}"
    );
    Ok(())
}
