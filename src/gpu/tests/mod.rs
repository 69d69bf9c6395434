//! The paths that the adapter at hand would not take by itself.

mod interpreter;

use naga::back::{hlsl, msl};

use super::builtin::step::Params;
use super::compile::{Module, validate};
use super::tuning::{Cores, Entry, Hardware, SavedTuning, Sweep};
use super::*;
use crate::base::patience::Patience;
use crate::format::{Format, registry};
use crate::ops::{InputPrecision, Limits, Op, Problem};
use crate::runner::{Device, OwnKernels};
use crate::verify::{self, Selection, Tolerances, suite};

/// One module for every way in which the source can differ, but for its constants.
fn variants(kinds: &[InputPrecision]) -> impl Iterator<Item = (String, Module)> {
    let limits = Limits { binding_bytes: 1 << 30, groups_per_dimension: 65_535 };
    let mut variants = Vec::new();
    for (exact_f16, settings) in
        [(true, "round_in_place=0 rows=2"), (false, "round_in_place=1 transpose_inputs=1 rows=2")]
    {
        let hardware =
            Hardware { exact_f16, matrix_cores: Some(Cores::NVIDIA), workgroup_bytes: 48 << 10, ..Hardware::LEAST };
        let kernel = Builtin::assuming(hardware).variants(&Sweep::parse(settings).unwrap()).remove(0);
        for (format, op) in Format::all().flat_map(|format| Op::ALL.map(|op| (format, op))) {
            for &activations in kinds.iter().filter(|&&kind| kernel.implements(op, format, kind)) {
                let is_ragged = !exact_f16 && !format.is_quantized() && !op.operation().reads_cache();
                let problem = Problem { activations, ..op.problem(format, 3, if is_ragged { 255 } else { 256 }) };
                let part = resident::split(limits, &problem, kernel.conventions()).unwrap()[0].1;
                variants.extend(kernel.steps(&part).into_iter().map(|step| (problem.label(), step.variant)));
            }
        }
    }
    variants.into_iter().map(|(label, variant)| {
        let module =
            Module::from_wgsl(&variant.source(), label.as_ref(), None).unwrap_or_else(|error| panic!("{error}"));
        (label, module)
    })
}

#[test]
fn every_variant_translates_for_metal_and_directx() {
    for (label, module) in variants(&[InputPrecision::F32, InputPrecision::Int8]) {
        assert_translates(&label, &module);
    }
}

fn assert_translates(label: &str, Module { naga: module, .. }: &Module) {
    let info = validate(module).unwrap();
    let metal = msl::Options { lang_version: (2, 1), ..Default::default() };
    let (_, translated) = msl::write_string(module, &info, &metal, &Default::default())
        .unwrap_or_else(|error| panic!("{label}: {error}"));
    assert!(translated.entry_point_names[0].is_ok(), "{label}");

    let (options, pipeline) = (hlsl::Options::default(), hlsl::PipelineOptions::default());
    let translated = hlsl::Writer::new(String::new(), &options, &pipeline).write(module, &info, None);
    assert!(translated.unwrap_or_else(|error| panic!("{label}: {error}")).entry_point_names[0].is_ok(), "{label}");
}

#[test]
fn every_kernel_of_the_forward_pass_is_verified_and_translates() {
    let Device { gpu, builtin, .. } = Device::open(None, Patience::ENDLESS).unwrap();
    let of_cases =
        [verify::forward::run, verify::planned::run].map(|run| run(gpu.clone(), builtin.clone(), 7).unwrap());
    let results = Vec::from_iter(of_cases.into_iter().flatten());
    for result in &results {
        assert!(result.passed, "{} {}: {} {:?}", result.kernel, result.case, result.error, result.fault);
    }

    let compiled = builtin.sources();
    for path in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/forward"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let (name, text) = (path.file_stem().unwrap().to_str().unwrap(), std::fs::read_to_string(&path).unwrap());
        assert!(results.iter().any(|result| result.kernel == name), "{name} has no case");
        let sources = Vec::from_iter(compiled.iter().filter(|(file, _)| *file == text));
        assert!(!sources.is_empty(), "no case runs {name}");
        for (_, source) in sources {
            assert_translates(name, &Module::from_wgsl(source, &path, None).unwrap());
        }
    }
}

/// One for each kernel, so that none has a case that cannot fail.
#[test]
fn bugs_in_the_forward_pass_fail_their_kernels_cases() {
    let bugs = [
        (
            "zero",
            "if index >= params.count { return; }\n    outputs[index] = 0.0",
            "if index + 1u >= params.count { return; }\n    outputs[index] = 0.0",
        ),
        ("copy_block", "params.input_start + column", "column"),
        ("add", "+= params.scale * inputs[index]", "+= inputs[index]"),
        ("select", "+ params.first +", "+"),
        ("scale", "column % params.factor_count", "min(column, params.factor_count - 1u)"),
        ("move_columns", "+= weights[column]", "= weights[column]"),
        ("finish_linear", "/ 1024.0", "/ 65536.0"),
        ("finish_linear", "params.first_bias + row", "row"),
        ("rope", "column % params.chunk_length", "min(column, 4u)"),
        ("activate", "1.702", "1.7"),
        ("activate_adjoint", "up.x * gate.y", "up.x * gate.x"),
        ("round_to_int8", "= round(quad *", "= (quad *"),
        ("dots", "vec2u(params.left_start, params.right_start)", "vec2u(params.left_start)"),
        ("pack_lines", "params.start + place.x", "place.x"),
        ("softmax", "min(seen, params.window)", "seen"),
        ("draw_gradients", "- probability * sum", ""),
        ("set_scales", "params.first_scale + half", "half"),
        ("round_strip", "own_terms += effects[i]", "own_terms -= effects[i]"),
        ("norm", "+ params.epsilon", ""),
        ("product", "corner.y > corner.x", "corner.y >= corner.x"),
        ("attend", "total *= kept;", ""),
        ("norm", "workgroupBarrier();", ""),
    ];
    let planned_bugs = [
        ("residual", ") * params.stream_scale", ")"),
        ("bias", "params.first_row + row", "row"),
        ("route", "rank >= params.used_groups", "rank > params.used_groups"),
        ("pack_heads", "&& role != VALUE", ""),
        ("unpack_heads", "rotate_runs(params.value_run", "rotate_runs(params.value_run / 2u"),
        ("choose", "left -= totals[run];", "left -= totals[run + 1u];"),
    ];
    let all = bugs.map(|bug| (bug, false)).into_iter().chain(planned_bugs.map(|bug| (bug, true)));
    // Each has a run of its own, since the cases of some kernels use others.
    for ((kernel, right, wrong), is_planned) in all {
        let Device { gpu, builtin, .. } = Device::open(None, Patience::ENDLESS).unwrap();
        let edited = builtin.edited(move |source| source.replace(right, wrong));
        let results = if is_planned {
            verify::planned::run(gpu, edited, 7)
        } else {
            verify::forward::run_some(gpu, edited, 7, |name| name == kernel)
        };
        assert!(results.unwrap().iter().any(|result| result.kernel == kernel && !result.passed), "{kernel}");
    }
}

#[test]
fn matrix_cores_are_used_only_where_their_kernels_give_the_portable_results() {
    use super::builtin::probe::{agrees_with_portable, cores_of};
    let Device { gpu, builtin, .. } = Device::open(None, Patience::ENDLESS).unwrap();
    let hardware = Hardware { matrix_cores: Some(Cores::NVIDIA), ..builtin.hardware };
    let has_them = builtin.cores() == Some(Cores::NVIDIA);
    assert_eq!(cores_of(&gpu, 16) == Some(Cores::NVIDIA), has_them);
    assert_eq!(agrees_with_portable(&gpu, hardware), has_them);
    assert!(agrees_with_portable(&gpu, Hardware { matrix_cores: None, ..hardware }));
}

/// No software adapter has matrix cores to run them on.
#[test]
fn the_variants_for_matrix_cores_translate_for_vulkan() {
    let options = naga::back::spv::Options { lang_version: (1, 6), ..Default::default() };
    for (label, Module { naga: module, .. }) in variants(&[InputPrecision::F16]) {
        let words = naga::back::spv::write_vec(&module, &validate(&module).unwrap(), &options, None);
        assert!(!words.unwrap_or_else(|error| panic!("{label}: {error}")).is_empty());
    }
}

#[test]
fn a_saved_tuning_serves_the_shapes_near_its_own() {
    let (op, format, activations) = ("matvec".into(), "q4_0".into(), "f32".into());
    let entry = Entry {
        op,
        format,
        activations,
        rows: 100,
        cols: 256,
        tokens: 1,
        settings: [("rows".into(), 7)].into(),
        speedup: 2.0,
    };
    let mut kernels = Builtin::assuming(Hardware::LEAST);
    kernels.saved = Some(SavedTuning { schema: 1, adapter: Default::default(), entries: vec![entry] }.into());
    let is_tuned = |format, rows| {
        let limits = Limits { binding_bytes: 1 << 30, groups_per_dimension: 65_535 };
        let part = resident::split(limits, &Op::Matvec.problem(format, rows, 256), kernels.conventions()).unwrap()[0].1;
        kernels.steps(&part)[0].variant.constants.contains(&("ROWS", 7))
    };
    assert!(is_tuned(&registry::Q4_0, 150) && !is_tuned(&registry::Q4_0, 250) && !is_tuned(&registry::Q4_1, 100));
}

#[test]
fn params_are_laid_out_as_the_shaders_have_them() {
    macro_rules! offsets {
        ($($field:ident)*) => { [$((stringify!($field), std::mem::offset_of!(Params, $field) as u32)),*] };
    }
    let module =
        naga::front::wgsl::parse_str(&include_str!("../../../shaders/common/params.wgsl").replace("#pragma once", ""))
            .unwrap();
    let (_, params) = module.types.iter().find(|(_, found)| found.name.as_deref() == Some("Params")).unwrap();
    let naga::TypeInner::Struct { members, span } = &params.inner else { panic!("not a struct") };
    let theirs: Vec<_> = members.iter().map(|member| (member.name.as_deref().unwrap(), member.offset)).collect();
    assert_eq!(
        theirs,
        offsets!(rows cols units offset row_stride matrix_stride input_stride tokens heads_per_key per_token values_offset scale softcap has_mask window period chunks tiles tile_lines grid_width)
    );
    assert_eq!(*span as usize, size_of::<Params>());
}

/// With no optional feature, and with these limits.
fn device_with(limits: wgpu::Limits) -> Device {
    Device::of(Gpu::open_with(adapter::choose(None).unwrap(), wgpu::Features::empty(), limits).unwrap(), None).unwrap()
}

#[track_caller]
fn assert_passes(device: &Device, kernels: Builtin, formats: &[&'static Format], names: &[&str]) {
    let selection = Selection { formats: formats.into(), ..Selection::default() };
    assert_eq!(verify::tests::failures(device, kernels, &selection, names, 2), [""; 0]);
}

#[test]
fn kernels_need_no_subgroups_and_no_f16() {
    let formats = [&registry::Q6_K, &registry::Q4_1, &registry::F16];
    let kernels = Builtin::assuming(Hardware { software: true, ..Hardware::LEAST });
    let names = ["subnormal-scales", "large-scales", "zero-scales"];
    assert_passes(&device_with(wgpu::Limits::default()), kernels, &formats, &names);
}

#[test]
fn the_unrolled_kernels_of_real_gpus_are_right() {
    let device = device_with(wgpu::Limits { max_compute_workgroup_storage_size: 32 << 10, ..wgpu::Limits::default() });
    let kernels = Builtin::assuming(Hardware { software: false, ..device.builtin.hardware });
    let widest =
        kernels.variants(&Sweep::parse("threads=256 rows=32 round_in_place=1 transpose_inputs=1").unwrap()).remove(0);
    assert_passes(
        &device,
        kernels,
        &[&registry::Q4_K, &registry::TURBO3],
        &["long-row", "grouped-heads", "causal", "busy-experts"],
    );
    assert_passes(&device, widest, &[&registry::Q4_0], &["unaligned-offset"]);
}

#[test]
fn a_tensor_larger_than_the_devices_binding_is_split() {
    let device = device_with(wgpu::Limits { max_storage_buffer_binding_size: 1 << 19, ..wgpu::Limits::default() });
    let problem = Op::Matvec.problem(&registry::F32, 11, 14336);
    assert!(resident::split(device.gpu.limits, &problem, device.builtin.conventions()).unwrap().len() > 1);
    let selection = Selection { formats: vec![&registry::F32], ops: Op::ALL[..3].into(), ..Selection::default() };
    assert_eq!(verify::tests::failures(&device, device.builtin.clone(), &selection, &["long-row"], 2), [""; 0]);
}

#[test]
fn a_lost_device_is_an_error_that_names_the_case() {
    let (device, tolerances) = (device_with(wgpu::Limits::default()), &Tolerances::default());
    let runner = OwnKernels::new(&device, device.builtin.clone());
    let mut cases = suite::cases(&runner, &Selection::default(), tolerances, 1, true);
    cases.cases.truncate(1);
    device.gpu.device.destroy();
    let _ = device.gpu.device.poll(wgpu::PollType::wait_indefinitely());
    let message = verify::run::run(cases, tolerances, &()).error.unwrap().to_string();
    assert!(message.contains("q4_polar dequant, case realistic") && message.contains("lost"), "{message}");
}
