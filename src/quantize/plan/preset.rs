//! The presets, as data: llama-quantize's, and ours for the formats that it lacks.

use super::mix::Condition::*;
use super::mix::{Rule, rule};
use crate::arch::roles::GLM5_NEXT;
use crate::arch::roles::Role::*;
use crate::error::always_of_kind;
use crate::format::registry::*;
use crate::format::{Format, UnknownName};
use crate::names;

/// A base type, and the rules that give some tensors another.
#[derive(Debug)]
pub struct Preset {
    /// The first is the preset's own; the rest are aliases.
    pub names: &'static [&'static str],
    /// `general.file_type`.
    pub file_type: Option<u32>,
    pub base: &'static Format,
    /// Tried in order, between [`BEFORE_EVERY_MIX`] and [`AFTER_EVERY_MIX`]. The first that holds decides.
    rules: &'static [Rule],
    /// Whether those two lists apply.
    shares_rules: bool,
}

static BEFORE_EVERY_MIX: &[Rule] = &[
    rule(Other, &[Architecture(GLM5_NEXT), NameHas(&["attn_q_a", "attn_q_b", "nextn.eh_proj"])], &Q8_0),
    rule(Other, &[Architecture("muse-spark"), NameHas(&["ffn_latent", "attn_gate.weight"])], &Q8_0),
    rule(Output, &[FALCON], &Q8_0),
    rule(Value, &[Experts(8)], &Q8_0),
    rule(Key, &[Experts(8)], &Q8_0),
];

static AFTER_EVERY_MIX: &[Rule] = &[rule(Output, &[], &Q6_K)];

const FALCON: super::mix::Condition = Architecture("falcon");
const NOT_FALCON: super::mix::Condition = Not(&FALCON);
const OUTPUT_OF_8_EXPERTS: Rule = rule(AttentionOutput, &[Experts(8), NOT_FALCON], &Q5_K);
/// In the 70B class, eight heads share each value matrix, so more bits there cost little.
const VALUES_OF_70B: Rule = rule(Value, &[Class70B], &Q5_K);

const IQ4_RULES: &[Rule] =
    &[rule(Value, &[SharedHeads(4)], &Q5_K), rule(Down, &[InFirst(8), Not(&Measured)], &Q5_K), OUTPUT_OF_8_EXPERTS];

#[rustfmt::skip]
static PRESETS: &[Preset] = &[
    alone(&["q4_polar", "polar"], Some(102), &Q4_POLAR, &[rule(Output, &[], &Q6_K), rule(Embedding, &[], &Q5_K)]),
    alone(&["turbo3"], None, &TURBO3, &[rule(Output, &[], &Q6_K), rule(Embedding, &[], &Q4_K)]),
    alone(&["mxfp4"], Some(38), &MXFP4, &[rule(Output, &[], &Q6_K), rule(Embedding, &[], &Q4_K)]),
    alone(&["nvfp4"], Some(39), &NVFP4, &[rule(Output, &[], &Q6_K), rule(Embedding, &[], &Q4_K)]),

    mix(&["q2_k"], 10, &Q2_K, &[
        VALUES_OF_70B,
        rule(Value, &[SharedHeads(4)], &Q4_K),
        rule(Value, &[], &Q3_K),
        rule(Down, &[], &Q3_K),
        OUTPUT_OF_8_EXPERTS,
        rule(AttentionOutput, &[NOT_FALCON], &Q3_K),
    ]),
    mix(&["q2_k_s"], 21, &Q2_K, &[
        rule(Value, &[SharedHeads(4), Class70B], &Q5_K),
        rule(Value, &[SharedHeads(4)], &Q4_K),
        rule(Down, &[InFirst(8)], &Q4_K),
    ]),
    mix(&["q3_k_s"], 11, &Q3_K, &[VALUES_OF_70B, OUTPUT_OF_8_EXPERTS]),
    mix(&["q3_k_m", "q3_k"], 12, &Q3_K, &[
        VALUES_OF_70B,
        rule(Value, &[Before(2)], &Q5_K),
        rule(Value, &[], &Q4_K),
        rule(Down, &[InFirst(16)], &Q5_K),
        rule(Down, &[NOT_FALCON], &Q4_K),
        rule(Down, &[Boosted], &Q4_K),
        OUTPUT_OF_8_EXPERTS,
        rule(AttentionOutput, &[NOT_FALCON], &Q4_K),
    ]),
    mix(&["q3_k_l"], 13, &Q3_K, &[
        rule(Value, &[], &Q5_K),
        rule(Down, &[FALCON], &Q4_K),
        rule(Down, &[], &Q5_K),
        rule(AttentionOutput, &[FALCON], &Q4_K),
        rule(AttentionOutput, &[Not(&Experts(8))], &Q5_K),
    ]),
    mix(&["q4_k_s"], 14, &Q4_K, &[
        VALUES_OF_70B,
        rule(Value, &[Before(4)], &Q5_K),
        rule(Down, &[InFirst(8), NOT_FALCON], &Q5_K),
        OUTPUT_OF_8_EXPERTS,
    ]),
    mix(&["q4_k_m", "q4_k"], 15, &Q4_K, &[
        rule(Value, &[Boosted], &Q6_K),
        VALUES_OF_70B,
        rule(Down, &[FALCON, InFirst(16)], &Q6_K),
        rule(Down, &[FALCON, Boosted], &Q5_K),
        rule(Down, &[Boosted], &Q6_K),
        OUTPUT_OF_8_EXPERTS,
    ]),
    mix(&["q5_k_s"], 16, &Q5_K, &[]),
    mix(&["q5_k_m", "q5_k"], 17, &Q5_K, &[rule(Value, &[Boosted], &Q6_K), rule(Down, &[Boosted], &Q6_K)]),
    mix(&["q6_k"], 18, &Q6_K, &[]),

    mix(&["q4_0"], 2, &Q4_0, &[rule(Down, &[InFirst(8), Measured], &Q4_1)]),
    mix(&["q4_1"], 3, &Q4_1, &[]),
    mix(&["q5_0"], 8, &Q5_0, &[rule(Down, &[InFirst(8), Measured], &Q5_1)]),
    mix(&["q5_1"], 9, &Q5_1, &[]),
    mix(&["q8_0"], 7, &Q8_0, &[rule(Output, &[], &Q8_0)]),
    mix(&["iq4_nl"], 25, &IQ4_NL, IQ4_RULES),
    mix(&["iq4_xs"], 30, &IQ4_XS, IQ4_RULES),
    mix(&["q1_0"], 40, &Q1_0, &[]),
    mix(&["q2_0"], 41, &Q2_0, &[rule(Embedding, &[], &Q4_K)]),
    mix(&["tq1_0"], 36, &TQ1_0, &[rule(Embedding, &[], &Q4_K)]),
    mix(&["tq2_0"], 37, &TQ2_0, &[rule(Embedding, &[], &Q4_K)]),

    alone(&["mxfp4_moe"], Some(38), &MXFP4, &[
        Rule { role: None, when: &[Not(&NameHas(&["_exps.", "_chexps."]))], format: &Q8_0 },
    ]),

    alone(&["f8_e4m3", "fp8"], Some(42), &F8_E4M3, &[rule(Output, &[], &Q8_0), rule(Embedding, &[], &Q8_0)]),
    alone(&["f32", "fp32"], Some(0), &F32, &[]),
    alone(&["f16", "fp16"], Some(1), &F16, &[]),
    alone(&["bf16"], Some(32), &BF16, &[]),
];

const fn mix(names: &'static [&'static str], file_type: u32, base: &'static Format, rules: &'static [Rule]) -> Preset {
    Preset { names, file_type: Some(file_type), base, rules, shares_rules: true }
}

/// A preset whose own rules are all there is.
const fn alone(
    names: &'static [&'static str],
    file_type: Option<u32>,
    base: &'static Format,
    rules: &'static [Rule],
) -> Preset {
    Preset { names, file_type, base, rules, shares_rules: false }
}

/// llama-quantize's presets that need an encoder that qtool lacks: number, name, and the nearest in size that it has.
#[rustfmt::skip]
const NOT_ENCODED: &[(u32, &str, &str)] = &[
    (24, "iq1_s", "q2_k_s"), (31, "iq1_m", "q2_k_s"),
    (19, "iq2_xxs", "q2_k_s"), (20, "iq2_xs", "q2_k_s"), (28, "iq2_s", "q2_k_s"), (29, "iq2_m", "q2_k_s"),
    (23, "iq3_xxs", "q2_k"), (22, "iq3_xs", "q3_k_s"), (26, "iq3_s", "q3_k_s"), (27, "iq3_m", "q3_k_s"),
];

#[derive(Debug, thiserror::Error)]
pub enum PresetError {
    #[error("{0} is a layout for kernels and is never written to a GGUF; use mxfp4")]
    KernelOnly(&'static Format),
    #[error("qtool cannot encode {0}; the nearest preset that it has is {1}")]
    NotEncoded(&'static str, &'static str),
    #[error("{0} is a type with no preset; `qtool formats` lists the presets, and the types that qtool encodes")]
    OnlyAType(&'static Format),
    #[error("{0} (`qtool formats` lists the presets)")]
    Unknown(UnknownName),
}

always_of_kind!(Invalid: PresetError);

impl Preset {
    pub fn all() -> &'static [Preset] {
        PRESETS
    }

    /// By `general.file_type`. Where ours shares a number with upstream's, upstream's.
    pub fn by_number(number: u32) -> Option<&'static Preset> {
        PRESETS.iter().rfind(|preset| preset.file_type == Some(number))
    }

    /// By name, or by number.
    pub fn by_name(name: &str) -> Result<&'static Preset, PresetError> {
        let (normal, number) = (names::normalise(name), name.parse().ok());
        if let Some(preset) = number.and_then(Self::by_number) {
            return Ok(preset);
        }
        if let Some((_, name, nearest)) = NOT_ENCODED.iter().find(|row| Some(row.0) == number || row.1 == normal) {
            return Err(PresetError::NotEncoded(name, nearest));
        }
        let known = PRESETS.iter().flat_map(|preset| preset.names.iter().map(move |name| (*name, preset)));
        names::find("preset", name, known).map_err(|unknown| match Format::by_name(name) {
            Ok(format) if format.can_encode() && format.gguf_id().is_none() => PresetError::KernelOnly(format),
            Ok(format) => PresetError::OnlyAType(format),
            Err(_) => PresetError::Unknown(unknown),
        })
    }

    pub(super) fn all_rules(&self) -> impl Iterator<Item = &'static Rule> {
        let shared = |rules: &'static [Rule]| if self.shares_rules { rules } else { &[] };
        shared(BEFORE_EVERY_MIX).iter().chain(self.rules).chain(shared(AFTER_EVERY_MIX))
    }

    pub fn name(&self) -> &'static str {
        self.names[0]
    }
}
