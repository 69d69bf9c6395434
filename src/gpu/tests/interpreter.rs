//! The interpreter, against a driver and against the CPU's decoders.

use std::sync::Arc;

use fastrand::Rng;

use crate::base::patience::Patience;
use crate::format::{Format, registry};
use crate::gpu::tuning::{Cores, Hardware};
use crate::gpu::*;
use crate::ops::data::{self, Blocks, Data, Inputs};
use crate::ops::output::Output;
use crate::ops::shape::{Attention, Experts, Mask, Matmul};
use crate::ops::{InputPrecision, Limits, Op, Problem};
use crate::runner::Device;
use crate::verify::Standard;

const WHOLE: Limit = Limit { sample: u64::MAX, whole: u64::MAX };
const LIMITS: Limits = Limits { binding_bytes: 1 << 30, groups_per_dimension: 65_535 };

/// Of the words `a`, `b` and `c`, the same as signed `i` and `j`, the floats `x` and `y` in (-4, 4), the vectors `u` and `v`,
/// and the matrix `m`. Each gives a word that must be the driver's.
const EXACT: &str = "a + b; a - b; a * b; a / (b >> 20u); a % (b >> 29u); u32(i / (j >> 29u)); u32(i % max(abs(j >> 20u), 1) * i32(i > 0));
    a << b; a >> b; u32(i >> b); (~a ^ (b & c)) | (a >> 9u); u32(-i); u32(i < j) + 2u * u32(a <= b) + 4u * u32(x > y); u32(clamp(i >> 28u, -5, 3));
    min(a, b) ^ max(b, c); u32(min(i, j)); u32(abs(i)); u32(sign(i)); countOneBits(a); countLeadingZeros(a >> b); countTrailingZeros(a << b);
    firstLeadingBit(a >> b); u32(firstLeadingBit(i >> b)); firstTrailingBit(a << b); reverseBits(a); extractBits(a, b % 40u, c % 40u);
    u32(extractBits(i, b % 40u, c % 40u)); insertBits(a, b, c % 40u, a % 40u); u32(dot4I8Packed(a, b)); dot4U8Packed(a, b);
    pack4xU8(vec4u(a, b, c, 7u)); pack4xI8(vec4i(i, j, -1, 3)); pack4xU8Clamp(unpack4xU8(a) * 2u); pack4xI8Clamp(unpack4xI8(a) * 2);
    pack4x8snorm(unpack4x8snorm(a)); pack4x8unorm(unpack4x8unorm(a)); pack2x16snorm(unpack2x16snorm(a)); pack2x16unorm(unpack2x16unorm(a));
    pack2x16float(unpack2x16float((a & 0xbbffbbffu) | 0x04000400u)); u32(x * 1e9); u32(i32(x * 1e8)); u32(frexp(x).exp); u32(any(u > v)) + 2u * u32(all(u > v));
    select(vec2u(a, b), vec2u(c), vec2(x > y, a > b)).y; array(a, b, c)[c % 3u]; loops(a); switches(a); by_pointer(a, b); u32(dot(vec2i(i, j), vec2i(3, -2)))";
/// The same for floats, which must be close.
const CLOSE: &str = "x + y; x * y; x / y; x % (abs(y) + 1.0); f32(a); f32(i); floor(x); ceil(x); round(x); trunc(x); fract(x); sign(x); saturate(x); step(x, y);
    mix(x, y, 0.3); smoothstep(-2.0, 2.0, x); clamp(x, -1.0, 2.0); fma(x, y, x); sqrt(abs(x)); inverseSqrt(abs(x)); exp(x); exp2(x); log(abs(x)); log2(abs(x));
    pow(abs(x), y); sin(x); cos(x); tanh(x); sinh(x); cosh(x); atan(x); atan2(x, y); asinh(x); degrees(x); radians(x); ldexp(x, j >> 28u);
    modf(x).fract + 3.0 * modf(y).whole; frexp(x).fract; quantizeToF16(floor(x * 64.0)); dot(u, v); length(u); distance(u, v); normalize(u).z; (m * u)[a % 3u]; (u * m).y;
    (m * transpose(m))[a % 3u][b % 3u]; (m * x + m)[2].x; u.zyx[b % 3u]";
const BY_SUBGROUPS: &str = "subgroupAdd(a); subgroupExclusiveAdd(a); subgroupInclusiveMul(a); subgroupExclusiveMul(a); u32(subgroupMin(i)); subgroupMax(a); subgroupXor(a);
    subgroupAnd(a | b | c); subgroupOr(a & b & c); u32(subgroupAll(a > (1u << 28u))); u32(subgroupAny(a < (1u << 28u))); subgroupBallot(a > b).x; subgroupBroadcast(a, 2u);
    subgroupBroadcastFirst(a); subgroupShuffle(a, b % 4u); subgroupShuffleXor(a, 3u); select(0u, subgroupShuffleDown(a, 1u), lane % 4u == 0u);
    select(0u, subgroupShuffleUp(a, 2u), lane % 4u == 3u); of_some(a, b); lane + width";

const SHADER: &str = "
@group(0) @binding(0) var<storage, read> words: array<u32>;
@group(0) @binding(1) var<storage, read_write> output: array<u32>;

fn loops(a: u32) -> u32 {
    var sum = 0u;
    for (var i = 0u; i < a % 13u; i++) {
        if i == a % 5u { continue; }
        var inner = i;
        loop {
            if inner % 7u == 6u { return sum + 1000u; }
            sum += inner;
            continuing { inner++; break if inner > a % 4u; }
        }
        if sum > 20u { break; }
    }
    return sum;
}

fn switches(a: u32) -> u32 {
    var sum = 0u;
    for (var i = 0u; i < 3u; i++) {
        switch (a >> (4u * i)) % 5u {
            case 0u, 3u: { sum += 1u; }
            case 1u: { continue; }
            default: { if a % 2u == 0u { break; } sum += 10u; }
        }
        sum *= 3u;
    }
    return sum;
}

struct Pair { first: vec2u, second: array<u32, 3> }

fn bump(pairs: ptr<function, array<Pair, 2>>, at: u32) { (*pairs)[at % 2u].second[at % 3u] += at; }

fn by_pointer(a: u32, b: u32) -> u32 {
    var pairs: array<Pair, 2>;
    let before = pairs;
    bump(&pairs, a);
    bump(&pairs, b);
    return pairs[b % 2u].second[a % 3u] + before[a % 2u].second[a % 3u];
}

SUBGROUP_FUNCTIONS

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u SUBGROUP_INPUTS) {
    let first = id.x * COLS;
    let a = words[first];
    let b = words[first + 1u];
    let c = words[first + 2u];
    let i = bitcast<i32>(a);
    let j = bitcast<i32>(b);
    let u = (vec3f(vec3u(a, b, c) % 4096u) - 2047.5) / 512.0;
    let v = (vec3f(vec3u(c, a, b) / 4096u % 4096u) - 2047.5) / 512.0;
    let x = u.x;
    let y = u.y;
    let m = mat3x3f(u, v, u * v);
    RESULTS
}";
const OF_SOME: &str = "fn of_some(a: u32, b: u32) -> u32 { if b % 3u == 0u { return subgroupAdd(a); } return 1u; }";

/// Takes the place of `dequant` for f32: a thread for each row.
struct Expressions(Arc<Shader>);

impl Kernel for Expressions {
    fn conventions(&self) -> Conventions {
        Conventions::default()
    }

    fn passes(&self, part: &Part) -> Result<Vec<Pass>, GpuError> {
        let bindings =
            (0..).map(|binding| Slot { group: 0, binding }).zip([Resource::Weights(0), Resource::Output]).collect();
        let groups = [part.problem.rows as u64 / 64, 1, 1];
        Ok(vec![Pass { shader: Arc::clone(&self.0), bindings, params: Vec::new(), groups, scratch_bytes: Vec::new() }])
    }
}

/// Each expression, with what the interpreter and the driver make of it for each thread.
fn by_both(expressions: &str, wrap: &str) -> Vec<(String, u32, u32)> {
    let (device, expressions) =
        (Device::open(None, Patience::ENDLESS).unwrap(), Vec::from_iter(expressions.split(';').map(str::trim)));
    let uses_subgroups = expressions[0].starts_with("subgroup");
    let results =
        expressions.iter().enumerate().map(|(index, text)| format!("output[first + {index}u] = {wrap}({text});\n"));
    let inputs = ", @builtin(subgroup_invocation_id) lane: u32, @builtin(subgroup_size) width: u32";
    let source = SHADER
        .replace("RESULTS", &String::from_iter(results))
        .replace("COLS", &format!("{}u", expressions.len()))
        .replace("SUBGROUP_FUNCTIONS", if uses_subgroups { OF_SOME } else { "" })
        .replace("SUBGROUP_INPUTS", if uses_subgroups { inputs } else { "" });
    let module = Module::from_wgsl(&source, "expressions".as_ref(), None).unwrap_or_else(|error| panic!("{error}"));
    let kernel = Expressions(Arc::new(Shader::of_user(module, Vec::new(), Default::default())));

    let (problem, rng) = (Op::Dequant.problem(&registry::F32, 192, expressions.len()), &mut Rng::with_seed(1));
    let matrix = Vec::from_iter((0..problem.weight_bytes()).map(|_| rng.u8(..)));
    let data = data::with_inputs(
        rng,
        &problem,
        Arc::new(data::Weights { matrices: vec![matrix], distinct_rows: 192 }),
        Inputs::Gaussian,
    )
    .unwrap();
    let resident = Resident::new(&device.gpu, &problem, &kernel, &data.weights, 1).unwrap();
    let theirs =
        BoundKernel::new(&device.gpu, &kernel, &problem, &resident, &data).unwrap().run().unwrap().sets.remove(0);
    // The last of those expressions gives the driver's width, in the first lane.
    let width = if uses_subgroups { theirs[expressions.len() - 1] } else { 32 };
    let ours = interpreted(&kernel, &problem, &data, width);
    assert_eq!(ours.faults, [""; 0]);
    expressions
        .iter()
        .cycle()
        .zip(&ours.sets[0])
        .zip(theirs)
        .map(|((text, &ours), theirs)| (text.to_string(), ours, theirs))
        .collect()
}

fn interpreted(kernel: &dyn Kernel, problem: &Problem, data: &Data, width: u32) -> Output {
    let found = Interpreter::new(Patience::ENDLESS).run((kernel, LIMITS), (problem, data), width, WHOLE).unwrap();
    assert_eq!(found.unsupported, None);
    found.output
}

#[test]
fn integers_control_flow_and_subgroups_give_a_drivers_very_bits() {
    let mut differing = [by_both(EXACT, ""), by_both(BY_SUBGROUPS, "")].concat();
    differing.retain(|(_, ours, theirs)| ours != theirs);
    differing.sort();
    differing.dedup_by_key(|(text, ..)| text.clone());
    assert_eq!(differing, []);
}

#[test]
fn floats_are_close_to_a_drivers() {
    for (text, ours, theirs) in by_both(CLOSE, "bitcast<u32>") {
        let [ours, theirs] = [ours, theirs].map(f32::from_bits);
        assert!((ours - theirs).abs() <= 1e-4 * theirs.abs().max(1.0), "{text}: {ours} against {theirs}");
    }
}

fn of_a_card(cores: Cores) -> Builtin {
    Builtin::assuming(Hardware {
        exact_f16: true,
        software: false,
        matrix_cores: Some(cores),
        workgroup_bytes: 48 << 10,
    })
}

#[track_caller]
fn assert_right_when_interpreted(kernels: &Builtin, problem: &Problem, inputs: Inputs) {
    let rng = &mut Rng::with_seed(1);
    let weights = data::weights(rng, problem, Blocks::Realistic).unwrap();
    let data = &data::with_inputs(rng, problem, weights, inputs).unwrap();
    let (reference, tolerance) =
        (&problem.operation().reference(problem, data).unwrap(), kernels.precision(problem).tolerance(problem, false));
    let output = interpreted(kernels, problem, data, kernels.cores().unwrap().subgroup as u32);
    assert!(output.sets.len() == data.sets.len() || !output.faults.is_empty());
    let failure = Standard { problem, data, reference, tolerance }.verdict(output, true).failure;
    assert!(failure.is_none(), "{} {:?}, {}: {failure:?}", problem.label(), kernels.cores(), problem.describe_shape());
}

/// These are the variants of a card with matrix cores, which no software adapter can run.
#[test]
fn the_kernels_of_a_real_gpu_are_right_in_the_interpreter() {
    let kernels = of_a_card(Cores::NVIDIA);
    let all = Format::all().flat_map(|format| Op::ALL.map(|op| (format, op)));
    let all = all.flat_map(|(format, op)| InputPrecision::ALL.map(|activations| (format, op, activations)));
    let with_every_op = [&registry::Q4_K, &registry::TURBO3, &registry::F16];
    for (format, op, activations) in
        all.filter(|&(format, op, activations)| kernels.implements(op, format, activations))
    {
        if op == Op::Matvec || with_every_op.contains(&format) {
            assert_right_when_interpreted(
                &kernels,
                &Problem { activations, ..op.problem(format, 37, 256) },
                Inputs::OneGaussian,
            );
        }
    }
}

/// Those of NVIDIA, AMD and Apple.
#[test]
fn the_kernels_for_matrix_cores_are_right_for_each_square_and_subgroup() {
    let format = &registry::Q4_0;
    let prompt = Attention::plain(19, 8, 2, format);
    let problems = [
        (Problem::new(Matmul { tokens: 35 }, format, 37, 288), Inputs::OneGaussian),
        (Problem::new(Experts { tokens: 40, experts: 3, used: 2 }, format, 5, 64), Inputs::OneGaussian),
        (Problem::new(prompt, format, 150, 64), Inputs::OneGaussian),
        (
            Problem::new(
                Attention { mask: Mask::Biased, softcap: 2, has_sinks: true, tokens: 3, ..prompt },
                format,
                150,
                64,
            ),
            Inputs::OneGaussian,
        ),
        (
            Problem::new(
                Attention { mask: Mask::Hiding, window: 45, period: 70, tokens: 3, ..prompt },
                format,
                141,
                64,
            ),
            Inputs::OneGaussian,
        ),
        (Problem::new(Attention { tokens: 5, ..prompt }, format, 200, 64), Inputs::Rising),
    ];
    for cores in [Cores::NVIDIA, Cores { side: 16, subgroup: 64 }, Cores { side: 8, subgroup: 32 }] {
        for (problem, inputs) in problems {
            assert_right_when_interpreted(
                &of_a_card(cores),
                &Problem { activations: InputPrecision::F16, ..problem },
                inputs,
            );
        }
    }
}
