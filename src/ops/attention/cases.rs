//! The cases of attention, with sizes from the extremes of real models.

use crate::format::registry;
use crate::ops::cases::Cases;
use crate::ops::data::{Blocks, Inputs};
use crate::ops::problem::{Layout, Problem};
use crate::ops::shape::{Attention, Mask};

/// As the heads of one token lie in a real cache.
const INTERLEAVED: Layout = Layout::at(0).of_cache();

pub fn add(plain: Attention, cases: &mut Cases<'_>) {
    cases.base = Problem { rows: 256, ..cases.base };
    let base = cases.base;
    let plain = Attention { value_format: base.format, ..plain };
    cases.add_kinds_of_blocks();
    for (name, inputs) in [
        ("large-activations", Inputs::Large),
        ("zero-activations", Inputs::Zeros),
        ("large-scores", Inputs::Strong),
        ("negative-scores", Inputs::Negative),
    ] {
        cases.add(name, base, Blocks::Realistic, inputs);
    }
    // With a prompt's many lines, kernels take long runs of keys at a time.
    let prompt = Problem { rows: 700, ..base }.with(Attention { tokens: 16, key_heads: 1, heads: 4, ..plain });
    cases.add("late-peak", prompt, Blocks::Realistic, Inputs::Rising);
    cases.add_edges();
    // The one key has all the weight, so the results are the values themselves.
    let heads = Problem { rows: 1, ..base }.with(Attention { key_heads: 64, heads: 256, ..plain });
    cases.add("every-code", heads, Blocks::EveryCode, Inputs::Gaussian);
    add_sizes(plain, cases);
    add_features(plain, cases);
}

fn add_sizes(plain: Attention, cases: &mut Cases<'_>) {
    let (base, real) = (cases.base, Problem { layout: INTERLEAVED, ..cases.base });
    let one_group = Attention { key_heads: 1, heads: 4, ..plain };
    cases.add_shape("odd-keys", Problem { rows: 37, ..base });
    cases.add_shape("many-keys", Problem { rows: 2304, ..base }.with(one_group));
    cases.add_shape("token-stride", real);
    cases.add_shape("causal", real.with(Attention { tokens: 3, ..plain }));
    cases.add_shape("prompt", real.with(Attention { tokens: 35, ..one_group }));
    cases.add_shape("ungrouped-heads", base.with(Attention { key_heads: 3, heads: 3, ..plain }));
    cases.add_shape("odd-groups", base.with(Attention { key_heads: 2, heads: 14, ..plain }));
    cases.add_shape("one-key-head", base.with(Attention { key_heads: 1, heads: 128, ..plain }));
    cases.add_shape("head-size-256", Problem { cols: 256, ..base }.with(Attention { heads: 6, ..plain }));
    cases.add_head_sizes(&[64, 80, 96, 112, 192, 512, 576]);
    let other = if *base.format == registry::F16 { &registry::Q8_0 } else { &registry::F16 };
    cases.add_shape("other-values", base.with(Attention { value_format: other, ..plain }));
    if !base.format.is_for_caches() {
        return;
    }
    cases.add_shape(
        "whole-prompt",
        Problem { rows: 512, ..base }.with(Attention { tokens: 512, heads: 1, ..one_group }),
    );
    // More than 16 bits can count, with few enough heads for any device.
    let most_keys = Problem { rows: 70_144, ..base }.with(Attention { heads: 1, ..one_group });
    cases.add("most-keys", most_keys, Blocks::Arbitrary, Inputs::OneGaussian);
    cases.add_full_size(
        "long-context",
        Problem { rows: 131_072, ..real }.with(Attention { key_heads: 8, heads: 32, ..plain }),
    );
}

fn add_features(plain: Attention, cases: &mut Cases<'_>) {
    let base = cases.base;
    let (masked, long) = (Attention { tokens: 3, mask: Mask::Hiding, ..plain }, Problem { rows: 768, ..base });
    cases.add_shape("window", long.with(Attention { window: 45, ..masked }));
    cases.add_shape("chunked-window", long.with(Attention { period: 2, ..masked }));
    cases.add_shape("long-windows", long.with(Attention { window: 150, period: 200, tokens: 11, ..masked }));
    cases.add_shape("mask-holes", long.with(masked));
    cases.add_shape("mask-biases", long.with(Attention { mask: Mask::Biased, ..masked }));
    cases.add_shape("sinks", long.with(Attention { tokens: 3, has_sinks: true, ..plain }));
    cases.add_shape("softcap", base.with(Attention { softcap: 2, ..plain }));
    cases.add("softcap-large-scores", base.with(Attention { softcap: 2, ..plain }), Blocks::Realistic, Inputs::Strong);
    // The mask comes after the cap, and the sink is neither capped nor masked.
    cases
        .add_shape("every-feature", long.with(Attention { mask: Mask::Biased, has_sinks: true, softcap: 2, ..masked }));
    // DeepSeek's, and its latent form's.
    let of_sizes = |(keys, values)| {
        let problem = Problem { cols: keys, ..base }.with(Attention { value_size: Some(values), ..plain });
        (format!("head-sizes-{keys}-{values}"), problem)
    };
    cases.add_in_turn(5, [(192, 128), (576, 512), (256, 128)].map(of_sizes));
}
