//! From a goal to each output's plan and the model that it is encoded from. The two depend on each other: the types decide
//! how strongly to equalize, and the scales take room in the file.

use std::collections::HashMap;
use std::sync::Arc;

use super::encode::EncoderSettings;
use super::method::EqualizePolicy;
use super::options::{NamedRecipe, QuantizeOptions};
use super::plan::{
    Budget, BudgetSolver, Inspection, Plan, PlanOptions, PlanWarning, PlannedTensor, Preset, Safeguards, SavedPlan,
    TypeRecipe,
};
use super::prepare::{Prepared, Preparer};
use super::sinks::{Means, SinkKeeper};
use super::types::Types;
use crate::base::monitor::Monitor;
use crate::error::{Context, Result};
use crate::format::{Effort, Format};
use crate::model::Model;
use crate::output::Target;

pub type Planned = (Plan, Arc<Prepared>);

/// What planning asks about the files that a run writes.
pub trait Outputs {
    /// Refuses outputs of these sizes if they cannot be written.
    fn before_measuring(&self, sizes: &[u64]) -> Result<()>;

    /// For the output at this place, whose types are yet to be chosen: an earlier run's model, if that is to be kept.
    fn before_choosing(&self, output: usize, plan: &Plan) -> Result<Option<Model>>;

    /// Where to keep the types that are chosen for a goal, and those that an earlier run chose. None in a run that cannot be resumed.
    fn choice_file(&self, goal: &str) -> Result<Option<(Target, Option<String>)>>;
}

pub struct Planner<'a> {
    run: &'a QuantizeOptions,
    input: &'a Model,
    options: &'a PlanOptions,
    preparer: Preparer<'a>,
    outputs: &'a dyn Outputs,
    /// For the model whose first tokens were tried last, unless it has no sinks.
    keeper: Option<(Arc<Prepared>, Option<SinkKeeper<'a>>)>,
    monitor: &'a dyn Monitor,
}

/// A plan for the input as it is. It refuses what it can before any measuring, and says what types to equalize for.
struct InitialPlan<'r> {
    recipe: &'r TypeRecipe,
    options: PlanOptions,
    plan: Plan,
    policy: EqualizePolicy,
    /// Why a preset that equalizes by default cannot.
    why_not: Option<String>,
    /// The preset that gives only its size, if one does; and the output that an earlier run made so, if that is to be kept.
    chooses_within: Option<&'static Preset>,
    earlier: Option<Model>,
}

impl<'a> Planner<'a> {
    pub fn new(
        run: &'a QuantizeOptions,
        input: &'a Model,
        options: &'a PlanOptions,
        preparer: Preparer<'a>,
        outputs: &'a dyn Outputs,
        monitor: &'a dyn Monitor,
    ) -> Self {
        Self { run, input, options, preparer, outputs, keeper: None, monitor }
    }

    pub fn plan_all(mut self, types: &Types) -> Result<Vec<Planned>> {
        let mut plans = match types {
            Types::Recipes(recipes) => self.for_recipes(recipes)?,
            Types::Saved(saved) => vec![self.for_saved(saved)?],
            Types::Budgets(budgets, candidates) => self.for_budgets(budgets, candidates)?,
        };
        warn_of_twins(&mut plans, &types.labels());
        Ok(plans)
    }

    fn for_recipes(&mut self, recipes: &[NamedRecipe]) -> Result<Vec<Planned>> {
        let initial = recipes
            .iter()
            .enumerate()
            .map(|(output, named)| self.initial_plan(output, &named.recipe))
            .collect::<Result<Vec<_>>>()?;
        self.outputs.before_measuring(&Vec::from_iter(initial.iter().map(|initial| initial.plan.output_bytes())))?;
        initial.into_iter().map(|initial| self.finish(initial)).collect()
    }

    fn for_saved(&mut self, saved: &SavedPlan) -> Result<Planned> {
        let (recipe, options) = (TypeRecipe::List(saved.types()?), self.options(saved.measured));
        let unscaled = self.plan(self.input, &recipe, &options)?;
        let as_saved = self.preparer.prepare_saved(saved)?;
        let prepared = as_saved.with_tensor_scales(saved.with_scales(&unscaled), self.run.measures())?;
        let mut plan = self.plan(&prepared.model, &recipe, &options)?;
        saved.check_model(&plan)?;
        saved.restore_gains(&mut plan);
        self.prepare_encoding(&prepared, &plan);
        explain_not_equalized(&mut plan, Some("its plan has no scales, so make a new plan".into()));
        Ok((plan, prepared))
    }

    fn for_budgets(&mut self, budgets: &[Budget], candidates: &[&'static Format]) -> Result<Vec<Planned>> {
        let checked =
            budgets.iter().map(|&budget| self.check_budget(budget, candidates)).collect::<Result<Vec<_>>>()?;
        self.outputs.before_measuring(&Vec::from_iter(budgets.iter().map(|budget| budget.about_bytes(self.input))))?;
        let mut plans = Vec::new();
        for (&budget, (options, needs_importance)) in budgets.iter().zip(checked) {
            let prepared = self.preparer.prepare(EqualizePolicy::Leave, needs_importance, None)?;
            let solver = self.solver(&prepared.model, budget, candidates, &options)?;
            let goal = format!("{budget:?} {:?}", Vec::from_iter(candidates.iter().map(|format| format.name())));
            let mut plan = self.choose_types(solver, &goal, None, &prepared)?;
            plan.warnings.extend(self.idle_equalizing(&prepared));
            plans.push((plan, prepared));
        }
        Ok(plans)
    }

    /// Prices differ a little between devices, so it takes the types of the `earlier` output, or of the run that it resumes.
    fn choose_types(
        &mut self,
        mut solver: BudgetSolver<'_>,
        goal: &str,
        earlier: Option<&Model>,
        prepared: &Arc<Prepared>,
    ) -> Result<Plan> {
        if self.run.method.effort != Effort::Fast {
            prepared.measure_first_inputs();
        }
        let (file, saved) = self.outputs.choice_file(goal)?.unzip();
        let kept = earlier.map(|model| solver.choices_in(|name| Some(model.tensor(name)?.format())));
        if let Some(choices) = kept.or(saved.flatten())
            && let Some(plan) = solver.plan_with(&choices)?
        {
            return Ok(plan);
        }
        let plan = self.solve(&mut solver, prepared)?;
        let types = HashMap::<_, _>::from_iter(plan.tensors.iter().map(|tensor| (tensor.name(), tensor.to)));
        file.iter().try_for_each(|file| file.write(solver.choices_in(|name| types.get(name).copied()).as_bytes()))?;
        Ok(plan)
    }

    fn solve(&mut self, solver: &mut BudgetSolver<'_>, prepared: &Arc<Prepared>) -> Result<Plan> {
        let (costs, effort) = (prepared.costs(self.monitor)?, self.run.method.effort);
        let importance = &prepared.importance(costs.map_or(&prepared.measured, |costs| &costs.squares));
        let settings = EncoderSettings { effort, importance };
        solver.price_all(&settings, costs, self.monitor)?;
        let replan = &|floors: &Safeguards| solver.solve(floors);
        let means = Means { settings, replan, is_pinned: false, is_encoded_as_tried: costs.is_none() };
        self.keep_sinks(solver.solve(&Safeguards::new())?, prepared, &means)
    }

    /// Refuses an impossible size before any measuring. Also says whether its types need importance.
    fn check_budget(&self, budget: Budget, candidates: &[&'static Format]) -> Result<(PlanOptions, bool)> {
        let measuring = self.options(true);
        let is_small = self.solver(self.input, budget, candidates, &measuring)?.would_use_importance();
        let demanding = candidates.iter().find(|format| format.needs_importance);
        let mut why_unmeasured = None;
        if is_small || demanding.is_some() {
            match (self.preparer.check_importance(), demanding) {
                (Ok(()), _) => return Ok((measuring, true)),
                (Err(error), Some(format)) => return Err(error.about(format!("{format} needs measured importance"))),
                (Err(error), None) => why_unmeasured = Some(error),
            }
        }
        let options = self.options_for(EqualizePolicy::Leave)?;
        if let Err(error) = self.solver(self.input, budget, candidates, &options) {
            // If only the types that need importance reach this size, the error says why there is none.
            return Err(why_unmeasured.map_or(error, |cause| cause.about("so small a size needs measured importance")));
        }
        Ok((options, false))
    }

    fn solver<'m>(
        &self,
        model: &'m Model,
        budget: Budget,
        candidates: &[&'static Format],
        options: &'m PlanOptions,
    ) -> Result<BudgetSolver<'m>> {
        BudgetSolver::new(model, budget, candidates, options).context(self.run.input.display())
    }

    fn initial_plan<'r>(&self, output: usize, recipe: &'r TypeRecipe) -> Result<InitialPlan<'r>> {
        let (policy, why_not) = self.policy_of(recipe);
        let (mut options, mut chooses_within) = (self.options_for(policy)?, self.run.method.chooses_within(recipe));
        // A model that is no larger as it is would only be copied.
        if chooses_within.is_some() {
            let lenient = PlanOptions { strict: false, ..options.clone() };
            let [own, wanted] = [&TypeRecipe::Copy, recipe].map(|recipe| self.plan(self.input, recipe, &lenient));
            if own?.tensor_bytes() > wanted?.tensor_bytes() {
                options = lenient;
            } else {
                chooses_within = None;
            }
        }
        let mut plan = self.plan(self.input, recipe, &options)?;
        if let Some(tensor) = plan.tensors.iter().find(|tensor| tensor.needs_importance() && !options.measured) {
            self.preparer.check_importance().with_context(|| format!("{} needs measured importance", tensor.to))?;
            options.measured = true;
            plan = self.plan(self.input, recipe, &options)?;
        }
        let earlier = if chooses_within.is_some() { self.outputs.before_choosing(output, &plan)? } else { None };
        Ok(InitialPlan { plan, recipe, options, policy, why_not, chooses_within, earlier })
    }

    /// What a recipe asks for and, if it would ask to be equalized and cannot be, why not.
    fn policy_of(&self, recipe: &TypeRecipe) -> (EqualizePolicy, Option<String>) {
        let TypeRecipe::Preset(preset) = recipe else { return (EqualizePolicy::Leave, None) };
        if !preset.base.is_quantized() {
            return (EqualizePolicy::Undo, None);
        }
        if preset.base.rotate_input.is_none() {
            return (EqualizePolicy::Leave, None);
        }
        if self.run.method.effort == Effort::Fast {
            return (EqualizePolicy::Leave, Some("the fastest effort runs no model".into()));
        }
        match self.preparer.will_equalize(EqualizePolicy::Equalize) {
            Ok(_) => (EqualizePolicy::Equalize, None),
            Err(error) => (EqualizePolicy::Leave, Some(error.to_string())),
        }
    }

    fn finish(&mut self, initial: InitialPlan<'_>) -> Result<Planned> {
        let InitialPlan { recipe, mut options, mut plan, policy, why_not, chooses_within, earlier } = initial;
        let needs_importance = plan.tensors.iter().any(PlannedTensor::needs_importance);
        let has_its_types = chooses_within.is_none() || !self.run.measures();
        let unscaled = self.preparer.prepare(policy, needs_importance, has_its_types.then_some(&plan))?;
        if policy != EqualizePolicy::Leave || self.run.method.equalize.is_some() {
            // Where the equalizer ran and found nothing to move, there is nothing to advise.
            options.expects_equalizing = false;
            plan = self.plan(&unscaled.model, recipe, &options)?;
        }

        let mut refusal = None;
        match self.safeguards(recipe, &plan, &unscaled, why_not.as_deref()) {
            Ok(safeguards) if safeguards.is_empty() => {}
            Ok(safeguards) => {
                options.safeguards = safeguards;
                plan = self.plan(&unscaled.model, recipe, &options)?;
            }
            // The types and the size are still worth showing.
            Err(error) if !self.run.measures() && error.remedy.is_some() => refusal = Some(error.to_string()),
            Err(error) => return Err(error.about(self.run.input.display())),
        }

        let prepared = Arc::clone(&unscaled).with_tensor_scales(plan.tensors.iter().collect(), self.run.measures())?;
        if !Arc::ptr_eq(&prepared, &unscaled) {
            plan = self.plan(&prepared.model, recipe, &options)?;
        }
        self.prepare_encoding(&prepared, &plan);
        if let Some(preset) = chooses_within {
            // The preset's fallbacks only gave a size, so it is the chosen types that must have none.
            let options = &PlanOptions { strict: self.options.strict, ..options };
            let solver = BudgetSolver::within(&prepared.model, preset, &plan, options)?;
            if self.run.measures() {
                plan = self.choose_types(solver, preset.name(), earlier.as_ref(), &prepared)?;
            } else {
                plan.warnings.push(PlanWarning::TypesToChoose);
            }
        } else if self.tries_first_tokens(&plan, &prepared) {
            plan = self.keep_sinks_of_recipe(plan, &prepared, recipe, &options)?;
        }
        explain_not_equalized(&mut plan, why_not);
        plan.warnings.extend(self.idle_equalizing(&prepared));
        plan.warnings.extend(refusal.map(PlanWarning::WouldBeRefused));
        Ok((plan, prepared))
    }

    /// `why_not` is why a preset that equalizes by default does not.
    fn safeguards(
        &self,
        recipe: &TypeRecipe,
        plan: &Plan,
        prepared: &Prepared,
        why_not: Option<&str>,
    ) -> Result<Safeguards> {
        let TypeRecipe::Preset(preset) = recipe else { return Ok(Safeguards::new()) };
        let importance = &prepared.importance(&prepared.measured);
        let inspection =
            Inspection { model: &prepared.model, roles: &importance.roles, preset, plan, is_pure: self.options.pure };
        let was_left_to_preset = self.run.method.equalize.is_none() && prepared.scales.is_empty();
        let not_equalized = if was_left_to_preset { why_not } else { None };
        inspection.safeguards(not_equalized, &EncoderSettings { effort: self.run.method.effort, importance })
    }

    fn prepare_encoding(&self, prepared: &Prepared, plan: &Plan) {
        let quantizes = plan.tensors.iter().any(|tensor| tensor.to.is_quantized() && !tensor.is_copied());
        if quantizes && self.run.measures() && self.run.method.effort != Effort::Fast {
            prepared.measure_first_inputs();
        }
    }

    /// A run that runs the model anyway can afford to. So can one whose codebooks are slow to search, and those lose the most
    /// sinks.
    fn tries_first_tokens(&self, plan: &Plan, prepared: &Prepared) -> bool {
        let runs_model = prepared.calibration.is_some() || prepared.probe.is_some() || !prepared.scales.is_empty();
        let is_slow = plan.tensors.iter().any(|tensor| tensor.to.scheme().is_some() && !tensor.is_copied());
        self.run.measures() && (runs_model || is_slow)
    }

    fn keep_sinks_of_recipe(
        &mut self,
        plan: Plan,
        prepared: &Arc<Prepared>,
        recipe: &TypeRecipe,
        options: &PlanOptions,
    ) -> Result<Plan> {
        if self.keeper_for(&plan, prepared)?.is_none() {
            return Ok(plan);
        }
        let calibrates = prepared.calibration.is_some();
        let measured = if calibrates { &self.preparer.probed_importance(prepared)? } else { &prepared.measured };
        let (settings, input) = (
            EncoderSettings { effort: self.run.method.effort, importance: &prepared.importance(measured) },
            &self.run.input,
        );
        let replan = &|raised: &Safeguards| {
            let safeguards = options.safeguards.clone().into_iter().chain(raised.clone()).collect();
            Plan::new(&prepared.model, recipe, &PlanOptions { safeguards, ..options.clone() }).context(input.display())
        };
        let is_pinned = options.pure || !matches!(recipe, TypeRecipe::Preset(_));
        self.keep_sinks(plan, prepared, &Means { settings, replan, is_pinned, is_encoded_as_tried: !calibrates })
    }

    fn keep_sinks(&mut self, plan: Plan, prepared: &Arc<Prepared>, means: &Means<'_>) -> Result<Plan> {
        match self.keeper_for(&plan, prepared)? {
            Some(keeper) => keeper.keep(plan, means),
            None => Ok(plan),
        }
    }

    /// None if the plan can lose no sinks. Outputs that are prepared alike share the original's passes and the encoded matrices.
    fn keeper_for(&mut self, plan: &Plan, prepared: &Arc<Prepared>) -> Result<Option<&mut SinkKeeper<'a>>> {
        if !SinkKeeper::is_needed(plan) {
            return Ok(None);
        }
        if !self.keeper.as_ref().is_some_and(|(model, _)| Arc::ptr_eq(model, prepared)) {
            self.keeper = Some((Arc::clone(prepared), SinkKeeper::new(plan, self.monitor)?));
        }
        Ok(self.keeper.as_mut().and_then(|(_, keeper)| keeper.as_mut()))
    }

    fn idle_equalizing(&self, prepared: &Prepared) -> Option<PlanWarning> {
        let already = self.preparer.is_input_equalized();
        (self.run.method.equalize == Some(EqualizePolicy::Equalize) && (already || prepared.scales.is_empty()))
            .then_some(PlanWarning::IdleEqualizing { already })
    }

    fn plan(&self, model: &Model, recipe: &TypeRecipe, options: &PlanOptions) -> Result<Plan> {
        Plan::new(model, recipe, options).context(self.run.input.display())
    }

    fn options_for(&self, policy: EqualizePolicy) -> Result<PlanOptions> {
        Ok(self.options(self.preparer.probes(self.preparer.will_equalize(policy)?)))
    }

    fn options(&self, is_probed: bool) -> PlanOptions {
        PlanOptions { measured: self.options.measured || is_probed, ..self.options.clone() }
    }
}

fn explain_not_equalized(plan: &mut Plan, cause: Option<String>) {
    if let Some(warning) = plan.warnings.iter_mut().find(|warning| **warning == PlanWarning::NotEqualized(None)) {
        *warning = PlanWarning::NotEqualized(cause);
    }
}

/// Rows that fit no block, or a size that is larger than the model needs, can make two outputs alike.
fn warn_of_twins(plans: &mut [Planned], labels: &[String]) {
    let types = |plan: &Plan| Vec::from_iter(plan.tensors.iter().map(|tensor| tensor.to));
    for later in 1..plans.len() {
        let is_twin = |(plan, prepared): &Planned| {
            Arc::ptr_eq(prepared, &plans[later].1) && types(plan) == types(&plans[later].0)
        };
        if let Some(earlier) = plans[..later].iter().position(is_twin) {
            plans[later].0.warnings.push(PlanWarning::SameTensors([earlier, later].map(|index| labels[index].clone())));
        }
    }
}
