//! Checking that a manifest makes sense, and agrees with its shader.

use super::schema::{Contents, Dispatch, Manifest};
use crate::error::{Result, ensure};
use crate::format::Format;
use crate::gpu::compile::Module;
use crate::gpu::{Activations, Op};

const MAX_ROWS: u32 = 1 << 24;
const MAX_COLS: u32 = 1 << 17;
const MAX_WEIGHTS: u64 = 1 << 30;
const MAX_TOKENS: u32 = 256;

impl Manifest {
    pub fn binds(&self, contents: Contents) -> bool {
        self.bindings.iter().any(|binding| binding.holds == contents)
    }
}

pub fn check(manifest: &Manifest, module: &Module) -> Result<()> {
    ensure!(!manifest.formats.is_empty(), Invalid, "`format` names no format");
    ensure!((1..=3).contains(&manifest.workgroups.len()), Invalid, "`workgroups` must have one, two or three counts");
    let is_product = matches!(manifest.op, Op::Matvec | Op::Swiglu);
    ensure!(
        is_product || manifest.activations != Some(Activations::Int8),
        Invalid,
        "int8 activations are for matvec and swiglu"
    );
    ensure!(
        manifest.op != Op::Dequant || manifest.dispatch == Dispatch::Once,
        Invalid,
        "dequant has no tokens to dispatch for"
    );
    ensure!(manifest.op != Op::Dequant || manifest.shapes.tokens.is_empty(), Invalid, "dequant has no tokens");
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
    manifest.formats.iter().try_for_each(|format| check_format(manifest, format))?;
    check_contents(manifest)?;
    check_against_shader(manifest, module)
}

fn check_format(manifest: &Manifest, format: &Format) -> Result<()> {
    ensure!(format.shader.is_some(), Invalid, "qtool has no test cases for {format}");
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

fn check_contents(manifest: &Manifest) -> Result<()> {
    let binds = |contents| manifest.binds(contents);
    ensure!(binds(Contents::Output), Invalid, "no binding holds \"output\"");
    if binds(Contents::Gate) || binds(Contents::Up) {
        ensure!(manifest.op == Op::Swiglu, Invalid, "only swiglu has \"gate\" and \"up\"; bind \"weights\"");
        ensure!(
            binds(Contents::Gate) && binds(Contents::Up) && !binds(Contents::Weights),
            Invalid,
            "bind both \"gate\" and \"up\", or \"weights\" alone"
        );
    } else {
        ensure!(binds(Contents::Weights), Invalid, "no binding holds \"weights\"");
    }
    let inputs = usize::from(binds(Contents::Input)) + usize::from(binds(Contents::RotatedInput));
    match manifest.op {
        Op::Dequant => ensure!(inputs == 0, Invalid, "dequant has no input"),
        _ => ensure!(inputs == 1, Invalid, "bind one of \"input\" and \"rotated_input\""),
    }
    Ok(())
}

fn check_against_shader(manifest: &Manifest, module: &Module) -> Result<()> {
    for (slot, _) in &module.slots {
        let entries =
            manifest.bindings.iter().filter(|entry| (entry.group, entry.binding) == (slot.group, slot.binding)).count();
        ensure!(
            entries == 1,
            Invalid,
            "the shader uses binding {} of group {}, and `bindings` has {entries} entries for it",
            slot.binding,
            slot.group
        );
    }
    let (wanted, given) = (module.parameter_words, manifest.params.len());
    ensure!(
        given >= wanted,
        Invalid,
        "the shader has {wanted} words of uniforms or push constants, and `params` gives {given}"
    );
    Ok(())
}
