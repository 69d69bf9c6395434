//! The presets, as data: llama-quantize's, and ours for the formats that it lacks.

use std::collections::HashMap;

use super::mix::Condition::*;
use super::mix::{Rule, rule};
use crate::arch::Role::*;
use crate::arch::kept::GLM5_NEXT;
use crate::base::names;
use crate::error::always_of_kind;
use crate::format::registry::*;
use crate::format::{Format, UnknownName};

/// A base type, and the rules that give some tensors another.
#[derive(Clone, Copy, Debug)]
pub struct Preset {
    /// The first is the preset's own; the rest are aliases.
    pub names: &'static [&'static str],
    /// `general.file_type`.
    pub file_type: Option<u32>,
    pub base: &'static Format,
    rules: &'static [Rule],
    shared: Shared,
    /// The embedding and the output matrix, whatever the rules say.
    has_ends_in_q8_0: bool,
}

/// Which other rules apply, besides a preset's own.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Shared {
    None,
    AllButFor8Experts,
    All,
}

static ENDS_IN_Q8_0: &[Rule] = &[rule(Embedding, &[], &Q8_0), rule(Output, &[], &Q8_0)];
static FOR_8_EXPERTS: &[Rule] = &[rule(Value, &[Experts(8)], &Q8_0), rule(Key, &[Experts(8)], &Q8_0)];

static BEFORE_EVERY_MIX: &[Rule] = &[
    rule(Other, &[Architecture(GLM5_NEXT), NameHas(&["attn_q_a", "attn_q_b", "nextn.eh_proj"])], &Q8_0),
    rule(Other, &[Architecture("muse-spark"), NameHas(&["ffn_latent", "attn_gate.weight"])], &Q8_0),
    rule(Output, &[FALCON], &Q8_0),
];

static AFTER_EVERY_MIX: &[Rule] = &[rule(Output, &[], &Q6_K)];

const FALCON: super::mix::Condition = Architecture("falcon");
const NOT_FALCON: super::mix::Condition = Not(&FALCON);
const OUTPUT_OF_8_EXPERTS: Rule = rule(AttentionOutput, &[Experts(8), NOT_FALCON], &Q5_K);
/// In the 70B class, eight heads share each value matrix, so more bits there cost little.
const VALUES_OF_70B: Rule = rule(Value, &[Class70B], &Q5_K);

const IQ4_RULES: &[Rule] =
    &[rule(Value, &[SharedHeads(4)], &Q5_K), rule(Down, &[InFirst(8), Not(&Measured)], &Q5_K), OUTPUT_OF_8_EXPERTS];

const OUTPUT_IN_Q5_K: Rule = rule(Output, &[RowsOfWhole(256)], &Q5_K);
const SHARED_VALUES_OF_70B: Rule = rule(Value, &[SharedHeads(4), Class70B], &Q5_K);
const SHARED_VALUES: Rule = rule(Value, &[SharedHeads(4)], &Q4_K);

/// The IQ1 and IQ2 presets differ in these two types alone.
const fn below_3_bits(raised: &'static Format, attention_output: &'static Format) -> [Rule; 9] {
    [
        OUTPUT_IN_Q5_K,
        rule(Embedding, &[], raised),
        rule(Value, &[SharedHeads(4)], &Q4_K),
        rule(Value, &[ExpertsFrom(4)], &Q4_K),
        rule(Value, &[], raised),
        rule(Key, &[Experts(8)], &Q4_K),
        rule(Down, &[CountedInFirst(8)], raised),
        rule(AttentionOutput, &[Experts(8)], &Q5_K),
        rule(AttentionOutput, &[], attention_output),
    ]
}

#[rustfmt::skip]
static Q2_K_MIX: Preset = mix(&["q2_k"], 10, &Q2_K, &[
    VALUES_OF_70B,
    rule(Value, &[SharedHeads(4)], &Q4_K),
    rule(Value, &[], &Q3_K),
    rule(Down, &[], &Q3_K),
    OUTPUT_OF_8_EXPERTS,
    rule(AttentionOutput, &[NOT_FALCON], &Q3_K),
]);

#[rustfmt::skip]
static Q3_K_L: Preset = mix(&["q3_k_l"], 13, &Q3_K, &[
    rule(Value, &[], &Q5_K),
    rule(Down, &[FALCON], &Q4_K),
    rule(Down, &[], &Q5_K),
    rule(AttentionOutput, &[FALCON], &Q4_K),
    rule(AttentionOutput, &[Not(&Experts(8))], &Q5_K),
]);

#[rustfmt::skip]
static Q4_K_M: Preset = mix(&["q4_k_m", "q4_k"], 15, &Q4_K, &[
    rule(Value, &[Boosted], &Q6_K),
    VALUES_OF_70B,
    rule(Down, &[FALCON, InFirst(16)], &Q6_K),
    rule(Down, &[FALCON, Boosted], &Q5_K),
    rule(Down, &[Boosted], &Q6_K),
    OUTPUT_OF_8_EXPERTS,
]);

#[rustfmt::skip]
static Q5_K_M: Preset = mix(&["q5_k_m", "q5_k"], 17, &Q5_K, &[rule(Value, &[Boosted], &Q6_K), rule(Down, &[Boosted], &Q6_K)]);

#[rustfmt::skip]
static Q6_K_MIX: Preset = mix(&["q6_k"], 18, &Q6_K, &[]);

#[rustfmt::skip]
static PRESETS: &[Preset] = &[
    alone(&["q4_polar", "polar"], Some(102), &Q4_POLAR, &[rule(Output, &[], &Q6_K), rule(Embedding, &[], &Q5_K)]),
    alone(&["turbo3"], None, &TURBO3, &[rule(Output, &[], &Q6_K), rule(Embedding, &[], &Q4_K)]),
    alone(&["mxfp4"], Some(38), &MXFP4, &[rule(Output, &[], &Q6_K), rule(Embedding, &[], &Q4_K)]),
    alone(&["nvfp4"], Some(39), &NVFP4, &[rule(Output, &[], &Q6_K), rule(Embedding, &[], &Q4_K)]),

    Q2_K_MIX,
    with_ends_in_q8_0(&["q2_k_l"], Q2_K_MIX),
    mix(&["q2_k_s"], 21, &Q2_K, &[SHARED_VALUES_OF_70B, SHARED_VALUES, rule(Down, &[InFirst(8)], &Q4_K)]),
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
    Q3_K_L,
    with_ends_in_q8_0(&["q3_k_xl"], Q3_K_L),
    mix(&["q4_k_s"], 14, &Q4_K, &[
        VALUES_OF_70B,
        rule(Value, &[Before(4)], &Q5_K),
        rule(Down, &[InFirst(8), NOT_FALCON], &Q5_K),
        OUTPUT_OF_8_EXPERTS,
    ]),
    Q4_K_M,
    with_ends_in_q8_0(&["q4_k_l"], Q4_K_M),
    mix(&["q5_k_s"], 16, &Q5_K, &[]),
    Q5_K_M,
    with_ends_in_q8_0(&["q5_k_l"], Q5_K_M),
    Q6_K_MIX,
    with_ends_in_q8_0(&["q6_k_l"], Q6_K_MIX),

    mix(&["q4_0"], 2, &Q4_0, &[rule(Down, &[InFirst(8), Measured], &Q4_1)]),
    mix(&["q4_1"], 3, &Q4_1, &[]),
    mix(&["q5_0"], 8, &Q5_0, &[rule(Down, &[InFirst(8), Measured], &Q5_1)]),
    mix(&["q5_1"], 9, &Q5_1, &[]),
    mix(&["q8_0"], 7, &Q8_0, &[rule(Output, &[], &Q8_0)]),
    mix(&["iq4_nl"], 25, &IQ4_NL, IQ4_RULES),
    mix(&["iq4_xs"], 30, &IQ4_XS, IQ4_RULES),

    low_mix(&["iq1_s"], 24, &IQ1_S, &below_3_bits(&Q2_K, &IQ2_XXS)),
    low_mix(&["iq1_m"], 31, &IQ1_M, &below_3_bits(&Q2_K, &IQ2_XXS)),
    low_mix(&["iq2_xxs"], 19, &IQ2_XXS, &below_3_bits(&Q2_K, &IQ2_XXS)),
    low_mix(&["iq2_xs"], 20, &IQ2_XS, &below_3_bits(&Q2_K, &IQ2_XS)),
    low_mix(&["iq2_s"], 28, &IQ2_XS, &below_3_bits(&IQ3_S, &IQ3_S)),
    low_mix(&["iq2_m"], 29, &IQ2_S, &below_3_bits(&IQ3_S, &IQ3_S)),
    // llama-quantize has other rules for when there is no importance matrix, but it never runs without one.
    mix(&["iq3_xxs"], 23, &IQ3_XXS, &[
        OUTPUT_IN_Q5_K,
        rule(Embedding, &[], &IQ3_S),
        SHARED_VALUES_OF_70B,
        SHARED_VALUES,
        rule(Query, &[], &IQ2_S),
        rule(Key, &[], &IQ2_S),
        OUTPUT_OF_8_EXPERTS,
        rule(AttentionOutput, &[NOT_FALCON], &IQ3_S),
    ]),
    mix(&["iq3_xs"], 22, &IQ3_S, &[
        SHARED_VALUES_OF_70B,
        SHARED_VALUES,
        rule(Query, &[], &IQ3_XXS),
        rule(Key, &[], &IQ3_XXS),
        rule(Gate, &[Middle], &IQ3_XXS),
        rule(Up, &[Middle], &IQ3_XXS),
        OUTPUT_OF_8_EXPERTS,
    ]),
    mix(&["iq3_s"], 26, &IQ3_S, &[SHARED_VALUES_OF_70B, SHARED_VALUES, OUTPUT_OF_8_EXPERTS]),
    mix(&["iq3_m"], 27, &IQ3_S, &[
        VALUES_OF_70B,
        rule(Value, &[], &Q4_K),
        rule(Down, &[InFirst(8)], &Q4_K),
        rule(Down, &[Experts(8), Boosted], &Q4_K),
        OUTPUT_OF_8_EXPERTS,
        rule(AttentionOutput, &[NOT_FALCON], &Q4_K),
    ]),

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
    Preset { shared: Shared::All, ..alone(names, Some(file_type), base, rules) }
}

const fn low_mix(names: &'static [&'static str], number: u32, base: &'static Format, rules: &'static [Rule]) -> Preset {
    Preset { shared: Shared::AllButFor8Experts, ..mix(names, number, base, rules) }
}

/// The recipes that publishers name. Their files have the other preset's number.
const fn with_ends_in_q8_0(names: &'static [&'static str], preset: Preset) -> Preset {
    Preset { names, has_ends_in_q8_0: true, ..preset }
}

/// A preset whose own rules are all there is.
const fn alone(
    names: &'static [&'static str],
    file_type: Option<u32>,
    base: &'static Format,
    rules: &'static [Rule],
) -> Preset {
    Preset { names, file_type, base, rules, shared: Shared::None, has_ends_in_q8_0: false }
}

#[derive(Debug, thiserror::Error)]
pub enum PresetError {
    #[error("{0} is a layout for kernels and is never written to a GGUF; use mxfp4")]
    KernelOnly(&'static Format),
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
        PRESETS.iter().rfind(|preset| preset.file_type == Some(number) && !preset.has_ends_in_q8_0)
    }

    /// By name, or by number.
    pub fn by_name(name: &str) -> Result<&'static Preset, PresetError> {
        if let Some(preset) = name.parse().ok().and_then(Self::by_number) {
            return Ok(preset);
        }
        let known = PRESETS.iter().flat_map(|preset| preset.names.iter().map(move |name| (*name, preset)));
        names::find("preset", name, known).map_err(|unknown| match Format::by_name(name) {
            Ok(format) if format.can_encode() && format.gguf_id().is_none() => PresetError::KernelOnly(format),
            Ok(format) => PresetError::OnlyAType(format),
            Err(_) => PresetError::Unknown(unknown),
        })
    }

    /// The first that holds decides.
    pub(super) fn all_rules(&self) -> impl Iterator<Item = &'static Rule> {
        let lists = [
            (self.has_ends_in_q8_0, ENDS_IN_Q8_0),
            (self.shared != Shared::None, BEFORE_EVERY_MIX),
            (self.shared == Shared::All, FOR_8_EXPERTS),
            (true, self.rules),
            (self.shared != Shared::None, AFTER_EVERY_MIX),
        ];
        lists.into_iter().filter(|(applies, _)| *applies).flat_map(|(_, rules)| rules)
    }

    /// Whether its types are qtool's to choose, as against being those that llama-quantize gives the same name.
    pub(super) fn is_ours(&self) -> bool {
        self.shared == Shared::None && self.base.is_quantized()
    }

    /// Whether it stands for a size. People choose the others for their one type.
    pub fn is_a_size(&self) -> bool {
        self.base.scheme().is_some() || [&Q2_K, &Q3_K, &Q4_K, &Q5_K, &Q6_K, &IQ4_XS].contains(&self.base)
    }

    /// Whether its name says what type a matrix of this role has.
    pub(super) fn names_type_of(&self, role: crate::arch::Role) -> bool {
        self.has_ends_in_q8_0 && matches!(role, Embedding | Output)
    }

    pub fn name(&self) -> &'static str {
        self.names[0]
    }
}

/// Of tensors with these types and numbers of weights, the type that most weights have, by its preset's name if it has one.
pub fn commonest_type(tensors: impl Iterator<Item = (&'static Format, u64)>) -> Option<&'static str> {
    let mut weights = HashMap::<_, u64>::new();
    tensors.for_each(|(format, count)| *weights.entry(format.name()).or_default() += count);
    let (name, _) = weights.into_iter().max_by_key(|&(name, weights)| (weights, name))?;
    Some(Preset::by_name(name).map_or(name, Preset::name))
}
