//! The paths that the adapter at hand would not take by itself.

use naga::back::{hlsl, msl};

use super::builtin::Params;
use super::compile::{Module, validate};
use super::tuning::Sweep;
use super::*;
use crate::format::{Format, registry};
use crate::verify::{self, Selection, Tolerances, suite};

/// One module for every way in which the source can differ, but for its constants.
fn variants() -> impl Iterator<Item = (String, Module)> {
    let limits = Limits { binding_bytes: 1 << 30, groups_per_dimension: 65_535 };
    let mut recipes = Vec::new();
    for (exact_f16, settings) in
        [(true, "round_in_place=0 rows=2"), (false, "round_in_place=1 transpose_inputs=1 rows=2")]
    {
        let kernel = Builtin::assuming(exact_f16, false).variants(&Sweep::parse(settings).unwrap()).remove(0);
        for (format, op, activations) in Selection::default().within(&kernel) {
            let is_ragged = !exact_f16 && !format.is_quantized() && op != Op::Scores;
            let problem = Problem { activations, ..Problem::new(op, format, 3, if is_ragged { 255 } else { 256 }) };
            let part = resident::split(limits, &problem, kernel.conventions()).unwrap()[0].1;
            recipes.extend(kernel.steps(&part).into_iter().map(|step| (problem.label(), step.recipe)));
        }
    }
    recipes.into_iter().map(|(label, recipe)| {
        let module =
            Module::from_wgsl(&recipe.source(), label.as_ref(), None).unwrap_or_else(|error| panic!("{error}"));
        (label, module)
    })
}

#[test]
fn every_variant_translates_for_metal_and_directx() {
    for (label, Module { naga: module, .. }) in variants() {
        let info = validate(&module).unwrap();
        let metal = msl::Options { lang_version: (2, 1), ..Default::default() };
        let (_, translated) = msl::write_string(&module, &info, &metal, &Default::default())
            .unwrap_or_else(|error| panic!("{label}: {error}"));
        assert!(translated.entry_point_names[0].is_ok(), "{label}");

        let (options, pipeline) = (hlsl::Options::default(), hlsl::PipelineOptions::default());
        let translated = hlsl::Writer::new(String::new(), &options, &pipeline).write(&module, &info, None);
        assert!(translated.unwrap_or_else(|error| panic!("{label}: {error}")).entry_point_names[0].is_ok(), "{label}");
    }
}

#[test]
fn params_are_laid_out_as_the_shaders_have_them() {
    macro_rules! offsets {
        ($($field:ident)*) => { [$((stringify!($field), std::mem::offset_of!(Params, $field) as u32)),*] };
    }
    let module = naga::front::wgsl::parse_str(include_str!("../../shaders/common/params.wgsl")).unwrap();
    let (_, params) = module.types.iter().find(|(_, found)| found.name.as_deref() == Some("Params")).unwrap();
    let naga::TypeInner::Struct { members, span } = &params.inner else { panic!("not a struct") };
    let theirs: Vec<_> = members.iter().map(|member| (member.name.as_deref().unwrap(), member.offset)).collect();
    assert_eq!(
        theirs,
        offsets!(rows cols units offset row_stride matrix_stride input_stride tokens heads_per_key grid_width)
    );
    assert_eq!(*span as usize, size_of::<Params>());
}

/// With no optional feature, and with the limits that every adapter has.
fn least_gpu() -> Gpu {
    Gpu::open_with(adapter::choose(None).unwrap(), wgpu::Features::empty(), wgpu::Limits::default()).unwrap()
}

fn assert_passes(gpu: &Gpu, kernel: &Builtin, formats: &[&'static Format], names: &[&str]) {
    let mut cases = suite::cases(gpu, kernel, &Selection { formats: formats.into(), ..Selection::default() }, 2).cases;
    cases.retain(|case| names.contains(&case.name.as_str()));
    assert!(cases.len() >= formats.len());
    for result in verify::run::run(&[(gpu, kernel)], &cases, &Tolerances::default(), &|| ()).unwrap() {
        assert!(
            result.verdict.failure.is_none(),
            "{}, {}: {:?}",
            result.problem.label(),
            result.name,
            result.verdict.failure
        );
    }
}

#[test]
fn kernels_need_no_subgroups_and_no_f16() {
    let formats = [&registry::Q6_K, &registry::Q4_1, &registry::F16];
    assert_passes(
        &least_gpu(),
        &Builtin::assuming(false, true),
        &formats,
        &["subnormal-scales", "large-scales", "zero-scales"],
    );
}

#[test]
fn the_unrolled_kernels_of_real_gpus_are_right() {
    let gpu = least_gpu();
    let kernel = Builtin::assuming(Builtin::new(&gpu).unwrap().exact_f16, false);
    assert_passes(&gpu, &kernel, &[&registry::Q4_K, &registry::TURBO3], &["long-row", "grouped-heads"]);
    let widest =
        kernel.variants(&Sweep::parse("threads=256 rows=32 round_in_place=1 transpose_inputs=1").unwrap()).remove(0);
    assert_passes(&gpu, &widest, &[&registry::Q4_0], &["unaligned-offset"]);
}

#[test]
fn a_tensor_larger_than_the_devices_binding_is_split() {
    let limits = wgpu::Limits { max_storage_buffer_binding_size: 1 << 19, ..wgpu::Limits::default() };
    let gpu = Gpu::open_with(adapter::choose(None).unwrap(), wgpu::Features::empty(), limits).unwrap();
    let kernel = Builtin::new(&gpu).unwrap();
    assert!(
        resident::split(gpu.limits, &Problem::new(Op::Matvec, &registry::F32, 11, 14336), kernel.conventions())
            .unwrap()
            .len()
            > 1
    );
    assert_passes(&gpu, &kernel, &[&registry::F32], &["long-row"]);
}

#[test]
fn a_lost_device_is_an_error_that_names_the_case() {
    let gpu = least_gpu();
    let kernel = Builtin::new(&gpu).unwrap();
    let cases = suite::cases(&gpu, &kernel, &Selection::default(), 1).cases;
    gpu.device.destroy();
    let _ = gpu.device.poll(wgpu::PollType::wait_indefinitely());
    let message = format!(
        "{:#}",
        verify::run::run(&[(&gpu, &kernel)], &cases[..1], &Tolerances::default(), &|| ()).err().unwrap()
    );
    assert!(message.contains("q4_polar dequant, case realistic") && message.contains("lost"), "{message}");
}
