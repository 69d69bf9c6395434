//! The one list of formats. Help, completions, `qtool formats` and the tests all loop over it.

use std::sync::Mutex;

use super::cache_rule::CacheRule::{self, Float, KeptNorm, Magnitude, Peak, Range, Refitted, RootMeanSquare};
use super::codebook::{self, HasScheme};
use super::codec::{Decode, DecodeFn, Encode, EncodeFn};
use super::descriptor::Codes;
use super::family::{float, fp4, iq, iq4, kquant, legacy, lowbit, polar, tbq, ternary, turbo};
use super::foreign::Foreign;
use super::product::Unpack;
use super::runtime::Runtimes;
use super::shader::Scales::{self, Double, E4m3, Exponent, Half, HalfInNibbles};
use super::shader::Shader;
use super::{Format, UnknownName};
use crate::base::lock::locked;
use crate::error::{Result, ensure};

macro_rules! formats {
    ($($row:ident = $format:expr;)*) => {
        $(pub static $row: Format = $format;)*
        pub static FORMATS: &[&Format] = &[$(&$row),*];
    };
}

macro_rules! wgsl {
    ($name:literal) => {
        include_str!(concat!("../../shaders/formats/", $name, ".wgsl"))
    };
}

formats! {
    Q4_POLAR = integer::<polar::Polar, _, _>("q4_polar").id(47).alias(&["polar"]).or(&Q5_0).loads_in(Runtimes::ELIZA)
        .with_fields("d:f16 qs:64 qjl:16")
        .gpu(wgsl!("q4_polar"), Half).for_keys().rotated(polar::rotate_input)
        .cached_by(RootMeanSquare(&polar::LEVELS));
    // The same bytes as q4_polar: only a file's metadata says that the correction is on.
    Q4_POLAR_QJL = decoder::<polar::PolarQjl, _, _>("q4_polar_qjl").loads_in(Runtimes::QTOOL)
        .with_fields("d:f16 qs:64 qjl:16")
        .gpu(wgsl!("q4_polar_qjl"), Half).for_keys().rotated(polar::rotate_input);
    // Every id that a fork gives turbo3 means something else in another, so ours is far from them all.
    TURBO3 = integer::<turbo::Turbo3, _, _>("turbo3").id(1003).or(&Q4_0).loads_in(Runtimes::QTOOL)
        .with_fields("d:f16 qs:8 signs:4")
        .gpu(wgsl!("turbo3"), Half).for_keys().rotated(turbo::rotate_input).cached_by(KeptNorm(&turbo::LEVELS));
    TBQ3_0 = codec::<tbq::Tbq3_0, _, _>("tbq3_0").id(44).or(&F16).loads_in(Runtimes::ELIZA).with_fields("d:f16 qs:12")
        .gpu(wgsl!("tbq3_0"), Half).for_keys().rotated(tbq::rotate_input).cached_by(RootMeanSquare(&tbq::LEVELS));

    Q2_K = integer::<kquant::Q2K, _, _>("q2_k").id(10).or(&Q4_0).with_fields("scales:16 qs:64 d:f16 dmin:f16")
        .gpu(wgsl!("q2_k"), Half).slow_to_decode(4);
    Q3_K = integer::<kquant::Q3K, _, _>("q3_k").id(11).or(&Q4_0).with_fields("hmask:32 qs:64 scales:12 d:f16")
        .gpu(wgsl!("q3_k"), Half).slow_to_decode(4);
    Q4_K = integer::<kquant::Q4K, _, _>("q4_k").id(12).or(&Q5_0).with_fields("d:f16 dmin:f16 scales:12 qs:128")
        .gpu(wgsl!("q4_k"), Half);
    Q5_K = integer::<kquant::Q5K, _, _>("q5_k").id(13).or(&Q5_1).with_fields("d:f16 dmin:f16 scales:12 qh:32 qs:128")
        .gpu(wgsl!("q5_k"), Half);
    Q6_K = integer::<kquant::Q6K, _, _>("q6_k").id(14).or(&Q8_0).with_fields("ql:128 qh:64 scales:16 d:f16")
        .gpu(wgsl!("q6_k"), Half);

    Q4_0 = integer::<legacy::Q4_0, _, _>("q4_0").id(2).or(&F16).with_fields("d:f16 qs:16")
        .gpu(wgsl!("q4_0"), Half).for_keys().cached_by(Peak(16));
    Q4_1 = integer::<legacy::Q4_1, _, _>("q4_1").id(3).or(&F16).with_fields("d:f16 m:f16 qs:16")
        .gpu(wgsl!("q4_1"), Half).cached_by(Range(16));
    Q5_0 = integer::<legacy::Q5_0, _, _>("q5_0").id(6).or(&F16).with_fields("d:f16 qh:4 qs:16")
        .gpu(wgsl!("q5_0"), Half).cached_by(Peak(32));
    Q5_1 = integer::<legacy::Q5_1, _, _>("q5_1").id(7).or(&F16).with_fields("d:f16 m:f16 qh:4 qs:16")
        .gpu(wgsl!("q5_1"), Half).cached_by(Range(32));
    Q8_0 = integer::<legacy::Q8_0, _, _>("q8_0").id(8).or(&F16).with_fields("d:f16 qs:32")
        .gpu(wgsl!("q8_0"), Half).for_keys().cached_by(Magnitude);

    IQ4_NL = integer::<iq4::Iq4Nl, _, _>("iq4_nl").id(20).or(&F16).with_fields("d:f16 qs:16")
        .gpu(wgsl!("iq4_nl"), Half).slow_to_decode(8).cached_by(Refitted(&iq4::LEVELS));
    IQ4_XS = integer::<iq4::Iq4Xs, _, _>("iq4_xs").id(23).or(&IQ4_NL).with_fields("d:f16 scales_h:2 scales_l:4 qs:128")
        .gpu(wgsl!("iq4_xs"), Half).slow_to_decode(8);

    MXFP4 = codec::<fp4::Mxfp4, _, _>("mxfp4").id(39).or(&F16).with_fields("e:1 qs:16")
        .gpu(wgsl!("mxfp4"), Exponent(0)).slow_to_decode(11);
    // No id: stored under mxfp4's, it would load and come out shuffled.
    MXFP4_INTERLEAVED = codec::<fp4::Mxfp4Interleaved, _, _>("mxfp4_interleaved").loads_in(Runtimes::NONE)
        .with_fields("e:1 qs:16")
        .gpu(wgsl!("mxfp4_interleaved"), Exponent(0)).slow_to_decode(11);
    NVFP4 = codec::<fp4::Nvfp4, _, _>("nvfp4").id(40).or(&Q4_0).with_fields("d:4 qs:32")
        .gpu(wgsl!("nvfp4"), E4m3(&[0, 1, 2, 3])).slow_to_decode(11);

    Q1_0 = codec::<lowbit::Q1_0, _, _>("q1_0").id(41).or(&Q4_0).with_fields("d:f16 qs:16")
        .gpu(wgsl!("q1_0"), Half);
    Q2_0 = codec::<lowbit::Q2_0, _, _>("q2_0").id(42).or(&Q4_0).loads_in(Runtimes::RECENT_UPSTREAM)
        .with_fields("d:f16 qs:16")
        .gpu(wgsl!("q2_0"), Half);
    TQ1_0 = codec::<ternary::Tq1_0, _, _>("tq1_0").id(34).or(&Q4_0).with_fields("qs:48 qh:4 d:f16")
        .gpu(wgsl!("tq1_0"), Half).slow_to_decode(11);
    TQ2_0 = codec::<ternary::Tq2_0, _, _>("tq2_0").id(35).or(&Q4_0).with_fields("qs:64 d:f16")
        .gpu(wgsl!("tq2_0"), Half);

    F32 = sized("f32", 1, 4).id(0).alias(&["fp32"]).floats(float::decode_f32, float::encode_f32, f32::MAX)
        .gpu(wgsl!("f32"), Exponent(23)).cached_by(Float);
    F16 = sized("f16", 1, 2).id(1).alias(&["fp16"]).floats(float::decode_f16, float::encode_f16, float::LARGEST_F16)
        .gpu(wgsl!("f16"), Half).for_keys().cached_by(Float);
    BF16 = sized("bf16", 1, 2).id(30).floats(float::decode_bf16, float::encode_bf16, float::LARGEST_BF16)
        .gpu(wgsl!("bf16"), Exponent(7)).cached_by(Float);
    // It shares its id with turbo3_b128. A file's sizes tell the two apart.
    F8_E4M3 = sized("f8_e4m3", 1, 1).id(43).alias(&["fp8"]).loads_in(Runtimes::NEWEST_UPSTREAM)
        .floats(float::decode_e4m3, float::encode_e4m3, float::LARGEST_E4M3)
        .gpu(wgsl!("f8_e4m3"), E4m3(&[0]));
    F64 = decoder::<float::F64, _, _>("f64").id(28).gpu(wgsl!("f64"), Double);

    IQ1_S = points::<iq::Iq1S, _>("iq1_s").id(19).or(&IQ4_NL).needing_importance()
        .with_fields("d:f16 qs:32 qh:16")
        .gpu(wgsl!("iq1_s"), Half).reading(iq::iq1_for_shaders);
    IQ1_M = points::<iq::Iq1M, _>("iq1_m").id(29).or(&IQ4_NL).needing_importance()
        .with_fields("qs:32 qh:16 scales:8")
        .gpu(wgsl!("iq1_m"), HalfInNibbles([49, 51, 53, 55])).reading(iq::iq1_for_shaders);
    IQ2_XXS = points::<iq::Iq2Xxs, _>("iq2_xxs").id(16).or(&IQ4_NL).needing_importance()
        .with_fields("d:f16 qs:64")
        .gpu(wgsl!("iq2_xxs"), Half).reading(iq::iq2_xxs_for_shaders);
    IQ2_XS = points::<iq::Iq2Xs, _>("iq2_xs").id(17).or(&IQ4_NL).needing_importance()
        .with_fields("d:f16 qs:64 scales:8")
        .gpu(wgsl!("iq2_xs"), Half).reading(iq::iq2_xs_for_shaders);
    IQ2_S = points::<iq::Iq2S, _>("iq2_s").id(22).or(&IQ4_NL).needing_importance()
        .with_fields("d:f16 qs:64 qh:8 scales:8")
        .gpu(wgsl!("iq2_s"), Half).reading(iq::iq2_s_for_shaders);
    IQ3_XXS = points::<iq::Iq3Xxs, _>("iq3_xxs").id(18).or(&IQ4_NL).needing_importance()
        .with_fields("d:f16 qs:96")
        .gpu(wgsl!("iq3_xxs"), Half).reading(iq::iq3_xxs_for_shaders);
    IQ3_S = points::<iq::Iq3S, _>("iq3_s").id(21).or(&IQ4_NL)
        .with_fields("d:f16 qs:64 qh:8 signs:32 scales:4")
        .gpu(wgsl!("iq3_s"), Half).reading(iq::iq3_s_for_shaders);

    Q2_0_G128 = decoder::<lowbit::Q2_0G128, _, _>("q2_0_g128").id(142).loads_in(Runtimes::PRISM)
        .with_fields("d:f16 qs:32")
        .gpu(wgsl!("q2_0"), Half);
    TURBO3_B128 = decoder::<turbo::Turbo3B128<false>, _, _>("turbo3_b128").id(43).loads_in(Runtimes::QTOOL)
        .with_fields("d:f16 qs:32 signs:16")
        .gpu(wgsl!("turbo3_b128"), Half).for_keys().rotated(turbo::rotate_input).cached_by(KeptNorm(&turbo::LEVELS));
    // A file does not say which levels it has, so these are for kernels alone.
    TURBO3_B128_V2 = decoder::<turbo::Turbo3B128<true>, _, _>("turbo3_b128_v2").loads_in(Runtimes::NONE)
        .with_fields("d:f16 qs:32 signs:16")
        .gpu(concat!("#define LEVELS_V2\n", wgsl!("turbo3_b128")), Half).for_keys().rotated(turbo::rotate_input)
        .cached_by(KeptNorm(&turbo::LEVELS_V2));

    Q8_1 = sized("q8_1", 32, 36).id(9);
    Q8_K = sized("q8_k", 256, 292).id(15);
    I8 = sized("i8", 1, 1).id(24);
    I16 = sized("i16", 1, 2).id(25);
    I32 = sized("i32", 1, 4).id(26);
    I64 = sized("i64", 1, 8).id(27);
}

/// The cases are made for blocks of up to so many weights, of up to so many bytes each.
const MOST_BLOCK_WEIGHTS: usize = 1024;
const MOST_WEIGHT_BYTES: usize = 8;

/// The rows that this run has added, and the type ids that its builds of ggml have.
static FOREIGN: Mutex<Vec<&Format>> = Mutex::new(Vec::new());
static TYPE_IDS: Mutex<Vec<(u32, &Format)>> = Mutex::new(Vec::new());

/// Adds a row, unless it has been added before. Several may share a name, as two versions of a format do.
pub fn define(name: &str, (block_weights, block_bytes): (usize, usize), foreign: Foreign) -> Result<&'static Format> {
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '_';
    ensure!(
        !name.is_empty() && name.chars().all(is_plain),
        Invalid,
        "a format's name has only letters, digits and `_`"
    );
    let is_ours = FORMATS.iter().any(|format| format.name == name || format.aliases.contains(&name));
    ensure!(!is_ours, Invalid, "qtool has a format called {name}; give yours another name");
    ensure!(
        (1..=MOST_BLOCK_WEIGHTS).contains(&block_weights)
            && (1..=MOST_WEIGHT_BYTES * block_weights).contains(&block_bytes),
        Invalid,
        "a block of {name} must have 1 to {MOST_BLOCK_WEIGHTS} weights, and up to {MOST_WEIGHT_BYTES} bytes for each"
    );
    let mut rows = locked(&FOREIGN);
    let is_same = |row: &&Format| row.name == name && row.foreign.is_some_and(|known| known.origin == foreign.origin);
    if let Some(row) = rows.iter().copied().find(is_same) {
        return Ok(row);
    }
    let row = Box::leak(Box::new(Format {
        runtimes: Runtimes::NONE,
        cache_rule: foreign.can_encode.then_some(CacheRule::AsEncoder),
        foreign: Some(Box::leak(Box::new(foreign))),
        ..sized(String::from(name).leak(), block_weights, block_bytes)
    }));
    rows.push(row);
    Ok(row)
}

/// Says that a type id in a GGUF may mean this format, whatever else it could mean.
pub fn add_type_id(id: u32, format: &'static Format) {
    locked(&TYPE_IDS).push((id, format));
}

pub fn added_meanings(id: u32) -> Vec<&'static Format> {
    locked(&TYPE_IDS).iter().filter(|(known, _)| *known == id).map(|(_, format)| *format).collect()
}

impl Format {
    /// Every format that qtool knows, those that it can only name and copy included.
    pub fn all() -> impl Iterator<Item = &'static Format> {
        FORMATS.iter().copied().chain(locked(&FOREIGN).clone())
    }

    /// Finds a format by name or alias, in any letter case, with `-` for `_`.
    pub fn by_name(name: &str) -> Result<&'static Format, UnknownName> {
        Self::find(name, Self::all())
    }

    /// The same, but never one that a run has added.
    pub(crate) fn built_in(name: &str) -> Result<&'static Format, UnknownName> {
        Self::find(name, FORMATS.iter().copied())
    }

    fn find(name: &str, formats: impl Iterator<Item = &'static Format>) -> Result<&'static Format, UnknownName> {
        let known = formats.flat_map(|format| {
            let names = std::iter::once(&format.name).chain(format.aliases);
            names.map(move |name| (*name, format))
        });
        crate::base::names::find("format", name, known)
    }

    /// [`Format::input_block`], if a runtime multiplies by it. Of the rotated formats, only q4_polar has one that does.
    pub(crate) fn runtime_input_block(&self) -> Option<usize> {
        self.input_block().filter(|_| self.rotate_input.is_none() || *self == Q4_POLAR)
    }

    /// The format of a GGUF tensor type id. Forks reuse ids from 42 up; 43 gives turbo3_b128, and is f8_e4m3's too.
    pub fn by_gguf_id(id: u32) -> Option<&'static Format> {
        FORMATS.iter().copied().rfind(|format| format.gguf_id == Some(id))
    }
}

/// A format known by name and size: enough to list and copy it.
const fn sized(name: &'static str, block_weights: usize, block_bytes: usize) -> Format {
    Format {
        name,
        aliases: &[],
        gguf_id: None,
        block_weights,
        block_bytes,
        decoder: None,
        encoder: None,
        codes: None,
        product: None,
        needs_importance: false,
        rotate_input: None,
        fields: "",
        largest_weight: f32::MAX,
        fallback: None,
        runtimes: Runtimes::UPSTREAM,
        shader: None,
        cache_rule: None,
        foreign: None,
    }
}

const fn decoder<C: Decode<W, B>, const W: usize, const B: usize>(name: &'static str) -> Format {
    Format { decoder: Some(C::decode_blocks), ..sized(name, W, B) }
}

/// A codec whose blocks the CPU multiplies by as they are.
const fn integer<C: Encode<W, B> + Unpack<W, B>, const W: usize, const B: usize>(name: &'static str) -> Format {
    Format { product: Some(C::PRODUCT), ..codec::<C, W, B>(name) }
}

const fn codec<C: Encode<W, B>, const W: usize, const B: usize>(name: &'static str) -> Format {
    let codes = Some(Codes::Scalars(C::LEVELS, C::pack_blocks));
    Format { encoder: Some(C::encode_blocks), codes, ..decoder::<C, W, B>(name) }
}

const fn points<C: Decode<256, B> + HasScheme, const B: usize>(name: &'static str) -> Format {
    assert!(C::SCHEME.block_bytes == B);
    let encoder: EncodeFn = |level, request, blocks| codebook::encode_blocks(C::SCHEME, level, request, blocks);
    Format { encoder: Some(encoder), codes: Some(Codes::Points(C::SCHEME)), ..decoder::<C, 256, B>(name) }
}

impl Format {
    const fn id(self, gguf_id: u32) -> Self {
        Self { gguf_id: Some(gguf_id), ..self }
    }

    const fn alias(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    const fn or(self, fallback: &'static Format) -> Self {
        Self { fallback: Some(fallback), ..self }
    }

    const fn needing_importance(self) -> Self {
        Self { needs_importance: true, ..self }
    }

    const fn loads_in(self, runtimes: Runtimes) -> Self {
        Self { runtimes, ..self }
    }

    const fn gpu(self, source: &'static str, scales: Scales) -> Self {
        Self { shader: Some(Shader { source, scales, key_cache: false, slow_rows: None, codebook: Vec::new }), ..self }
    }

    const fn reading(self, codebook: fn() -> Vec<u32>) -> Self {
        Self { shader: Some(Shader { codebook, ..self.shader.unwrap() }), ..self }
    }

    const fn slow_to_decode(self, rows: usize) -> Self {
        Self { shader: Some(Shader { slow_rows: Some(rows), ..self.shader.unwrap() }), ..self }
    }

    const fn for_keys(self) -> Self {
        Self { shader: Some(Shader { key_cache: true, ..self.shader.unwrap() }), ..self }
    }

    const fn cached_by(self, rule: CacheRule) -> Self {
        Self { cache_rule: Some(rule), ..self }
    }

    const fn rotated(self, rotate_input: fn(&mut [f32])) -> Self {
        Self { rotate_input: Some(rotate_input), ..self }
    }

    const fn with_fields(self, fields: &'static str) -> Self {
        Self { fields, ..self }
    }

    const fn floats(self, decoder: DecodeFn, encoder: EncodeFn, largest_weight: f32) -> Self {
        Self { decoder: Some(decoder), encoder: Some(encoder), largest_weight, ..self }
    }
}
