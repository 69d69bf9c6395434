use super::*;
use crate::error::{ErrorKind, Remedy};
use crate::format::registry::*;
use crate::quantize::encode::EncoderSettings;
use crate::quantize::importance::ImportanceLookup;

/// Two layers, 256 wide, with a tied embedding.
fn tiny() -> Model {
    Model::open(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/tiny-F16.gguf")).unwrap()
}

fn preset(name: &str) -> TypeRecipe {
    TypeRecipe::Preset(Preset::by_name(name).unwrap())
}

fn with_rules(rules: &[&str]) -> PlanOptions {
    PlanOptions { rules: rules.iter().map(|rule| rule.parse().unwrap()).collect(), ..PlanOptions::default() }
}

fn planned<'a>(plan: &'a Plan, name: &str) -> (&'static Format, &'a Reason) {
    let tensor = plan.tensors.iter().find(|tensor| tensor.name() == format!("{name}.weight")).unwrap();
    (tensor.to, &tensor.reason)
}

fn solve(model: &Model, budget: Budget, options: &PlanOptions) -> Result<Plan> {
    let measured = Default::default();
    let settings =
        EncoderSettings { effort: Default::default(), importance: &ImportanceLookup::new(model, &measured, None) };
    let mut solver = BudgetSolver::new(model, budget, &[], options)?;
    solver.price_all(&settings, None, &())?;
    solver.solve(&Default::default())
}

#[test]
fn what_is_kept_beats_an_override_which_beats_a_rule_which_beats_the_mix() {
    let options = PlanOptions { embedding: Some(&Q8_0), ..with_rules(&["norm|embd|0.attn_v=q5_0", "attn_v=q2_k"]) };
    let plan = Plan::new(&tiny(), &preset("q4_k_m"), &options).unwrap();
    assert_eq!(planned(&plan, "output_norm"), (&F32, &Reason::Kept("one-dimensional")));
    assert_eq!(planned(&plan, "token_embd"), (&Q8_0, &Reason::Override(TypeOverride::Embedding)));
    assert_eq!(planned(&plan, "blk.0.attn_v"), (&Q5_0, &Reason::Rule(options.rules[0].clone())));
    assert_eq!(planned(&plan, "blk.1.attn_v"), (&Q2_K, &Reason::Rule(options.rules[1].clone())));
    assert!(matches!(planned(&plan, "blk.1.ffn_down"), (format, Reason::Mix { .. }) if *format == Q6_K));
    assert_eq!(planned(&plan, "blk.0.ffn_down"), (&Q4_K, &Reason::BaseType));
    assert_eq!(plan.warnings, []);
}

#[test]
fn a_fallback_keeps_its_reason_and_strictness_refuses_it() {
    let model = tiny();
    let narrow = model.tensor("blk.0.ffn_up.weight").unwrap().clone().reshaped(&[64, 1024]).unwrap();
    let model = model.derive(model.metadata().clone(), vec![narrow]);
    // A pattern may hold any words, those that describe a fallback too.
    let options = with_rules(&["up|; fallback from =q4_k"]);
    let plan = Plan::new(&model, &preset("q8_0"), &options).unwrap();
    assert_eq!((plan.tensors[0].to, plan.tensors[0].fell_back_from()), (&Q5_0, Some(&Q4_K)));
    assert_eq!(plan.warnings, []);

    let error = Plan::new(&model, &preset("q8_0"), &PlanOptions { strict: true, ..options }).unwrap_err();
    assert_eq!((error.kind, error.remedy), (ErrorKind::Invalid, Some(Remedy::AllowFallbacks)));
}

#[test]
fn options_that_decide_nothing_are_reported() {
    let options = PlanOptions { leave_output: true, ..with_rules(&["nothing=q8_0", "output_norm=q8_0"]) };
    let idle = |rule: usize, shadowed_at| PlanWarning::IdleRule { rule: options.rules[rule].clone(), shadowed_at };
    let expected = [PlanWarning::IdleOverride(TypeOverride::LeaveOutput), idle(0, None), idle(1, Some(0))];
    assert_eq!(Plan::new(&tiny(), &preset("q4_0"), &options).unwrap().warnings, expected);
}

#[test]
fn tensors_lie_in_order_within_shards_of_any_size() {
    let model = tiny();
    for limit in (80_000..600_000).step_by(7919) {
        let options = PlanOptions { split: Split::MaxBytes(limit), pruned_layers: [0].into(), ..Default::default() };
        let plan = Plan::new(&model, &preset("q8_0"), &options).unwrap();
        assert!(plan.tensors.len() == 11 && plan.tensors.iter().all(|tensor| !tensor.name().starts_with("blk.1")));
        for file in &plan.files {
            let mut end = file.header(0, 0).len() as u64;
            for tensor in &plan.tensors[file.tensors.clone()] {
                assert_eq!(tensor.offset, end.next_multiple_of(32));
                end = tensor.offset + tensor.bytes();
            }
            assert!(end <= file.bytes && file.bytes <= limit, "{limit}");
        }
    }
}

#[test]
fn a_budget_is_filled_and_never_passed_and_leaves_pinned_tensors_alone() {
    let (model, options) = (tiny(), PlanOptions { split: Split::MaxBytes(150_000), ..with_rules(&["attn_k=q8_0"]) });
    for bytes in (400_000..800_000).step_by(57_001) {
        let plan = solve(&model, Budget::Bytes(bytes), &options).unwrap();
        assert!((bytes * 97 / 100..=bytes).contains(&plan.output_bytes()), "{} of {bytes}", plan.output_bytes());
        assert_eq!(planned(&plan, "blk.1.attn_k").0, &Q8_0);
        assert_eq!(planned(&plan, "blk.1.attn_q").1, &Reason::SizeTarget);
    }
    assert_eq!(solve(&model, Budget::BitsPerWeight(2.0), &options).unwrap_err().kind, ErrorKind::Invalid);
}
