//! From a goal to each output's plan and the model that it is encoded from. The two depend on each other: the types decide
//! how strongly to equalize, and the scales take room in the file.

use std::sync::Arc;

use super::costs::measure_costs;
use super::encode::EncoderSettings;
use super::plan::{
    Budget, BudgetSolver, Inspection, Plan, PlanOptions, PlanWarning, PlannedTensor, Recipe, Safeguards, SavedPlan,
};
use super::prepare::{Inclination, Prepared, Preparer};
use super::request::{NamedRecipe, Request};
use super::sinks::{Means, SinkKeeper};
use crate::error::{Context, Result};
use crate::format::{Effort, Format};
use crate::model::Model;
use crate::monitor::Monitor;

pub type Planned = (Plan, Arc<Prepared>);

pub struct Planner<'a> {
    pub request: &'a Request,
    pub input: &'a Model,
    pub options: &'a PlanOptions,
    pub preparer: Preparer<'a>,
    /// Refuses outputs of these sizes if they cannot be written.
    pub before_measuring: &'a dyn Fn(&[u64]) -> Result<()>,
    pub monitor: &'a dyn Monitor,
}

/// A plan for the input as it is. It refuses what it can before any measuring, and says what types to equalize for.
struct Draft<'r> {
    recipe: &'r Recipe,
    options: PlanOptions,
    plan: Plan,
    inclination: Inclination,
    /// Why a preset that equalizes by default cannot.
    obstacle: Option<String>,
}

impl Planner<'_> {
    pub fn for_recipes(&mut self, recipes: &[NamedRecipe]) -> Result<Vec<Planned>> {
        let drafts = recipes.iter().map(|named| self.draft(&named.recipe)).collect::<Result<Vec<_>>>()?;
        (self.before_measuring)(&Vec::from_iter(drafts.iter().map(|draft| draft.plan.output_bytes())))?;
        drafts.into_iter().map(|draft| self.finish(draft)).collect()
    }

    pub fn for_saved(&mut self, saved: &SavedPlan) -> Result<Planned> {
        let (recipe, options) = (Recipe::List(saved.types()?), self.options(saved.measured));
        let unscaled = self.plan(self.input, &recipe, &options)?;
        let as_saved = self.preparer.prepare_saved(saved)?;
        let prepared = as_saved.with_tensor_scales(saved.with_scales(&unscaled), self.request.measures())?;
        let mut plan = self.plan(&prepared.model, &recipe, &options)?;
        saved.check_model(&plan)?;
        saved.restore_gains(&mut plan);
        explain_not_equalized(&mut plan, Some("its plan has no scales, so make a new plan".into()));
        Ok((plan, prepared))
    }

    pub fn for_budgets(&mut self, budgets: &[Budget], candidates: &[&'static Format]) -> Result<Vec<Planned>> {
        let drafts = budgets.iter().map(|&budget| self.draft_budget(budget, candidates)).collect::<Result<Vec<_>>>()?;
        (self.before_measuring)(&Vec::from_iter(budgets.iter().map(|budget| budget.about_bytes(self.input))))?;
        // With calibration nothing is probed, so all the outputs are prepared alike.
        let (mut measured, mut plans) = (None, Vec::new());
        for (&budget, (options, needs_importance)) in budgets.iter().zip(drafts) {
            let prepared = self.preparer.prepare(Inclination::Neither, needs_importance, None)?;
            let mut solver = self.solver(&prepared.model, budget, candidates, &options)?;
            if let Some(text) = prepared.calibration.as_ref().filter(|_| measured.is_none()) {
                measured = Some(measure_costs(text, self.monitor)?);
            }
            let (squares, costs) =
                measured.as_ref().map_or((&prepared.measured, None), |(squares, costs)| (squares, Some(costs)));
            let settings = EncoderSettings { effort: self.request.effort, importance: &prepared.importance(squares) };
            solver.price_all(&settings, costs, self.monitor)?;
            let mut plan = solver.solve(&Safeguards::new())?;
            if let Some(keeper) = SinkKeeper::new(&plan, self.monitor)? {
                let (replan, takes_gains) = (&|floors: &Safeguards| solver.solve(floors), costs.is_none());
                plan = keeper.keep(plan, &Means { settings, replan, is_pinned: false, takes_gains })?;
            }
            plan.warnings.extend(self.idle_equalizing(&prepared));
            plans.push((plan, Arc::clone(&prepared)));
        }
        Ok(plans)
    }

    /// Refuses an impossible size before any measuring. Also says whether its types need importance.
    fn draft_budget(&self, budget: Budget, candidates: &[&'static Format]) -> Result<(PlanOptions, bool)> {
        let measuring = self.options(true);
        let is_small = self.solver(self.input, budget, candidates, &measuring)?.would_use_importance();
        let demanding = candidates.iter().find(|format| format.needs_importance);
        match (is_small || demanding.is_some()).then(|| self.preparer.check_importance()) {
            Some(Ok(())) => Ok((measuring, true)),
            Some(Err(error)) if let Some(format) = demanding => {
                Err(error.about(format!("{format} needs measured importance")))
            }
            cause => {
                let options = self.options_for(Inclination::Neither)?;
                let solver = self.solver(self.input, budget, candidates, &options);
                // If only the types that need importance reach this size, the error says why there is none.
                solver.or_else(|error| {
                    cause.transpose().context("so small a size needs measured importance")?;
                    Err(error)
                })?;
                Ok((options, false))
            }
        }
    }

    fn solver<'m>(
        &self,
        model: &'m Model,
        budget: Budget,
        candidates: &[&'static Format],
        options: &'m PlanOptions,
    ) -> Result<BudgetSolver<'m>> {
        BudgetSolver::new(model, budget, candidates, options).context(self.request.input.display())
    }

    fn draft<'r>(&self, recipe: &'r Recipe) -> Result<Draft<'r>> {
        let (mut inclination, mut obstacle) = (Inclination::Neither, None);
        match recipe {
            Recipe::Preset(preset) if !preset.base.is_quantized() => inclination = Inclination::Undo,
            Recipe::Preset(preset) if preset.base.rotate_input.is_some() => {
                match self.preparer.will_equalize(Inclination::Equalize) {
                    _ if self.request.effort == Effort::Fast => {
                        obstacle = Some("the fastest effort runs no model".into())
                    }
                    Ok(_) => inclination = Inclination::Equalize,
                    Err(error) => obstacle = Some(error.to_string()),
                }
            }
            _ => {}
        }
        let mut options = self.options_for(inclination)?;
        let mut plan = self.plan(self.input, recipe, &options)?;
        if let Some(tensor) = plan.tensors.iter().find(|tensor| tensor.needs_importance() && !options.measured) {
            self.preparer.check_importance().with_context(|| format!("{} needs measured importance", tensor.to))?;
            options.measured = true;
            plan = self.plan(self.input, recipe, &options)?;
        }
        Ok(Draft { plan, recipe, options, inclination, obstacle })
    }

    fn finish(&mut self, draft: Draft<'_>) -> Result<Planned> {
        let needs_importance = draft.plan.tensors.iter().any(PlannedTensor::needs_importance);
        let prepared = self.preparer.prepare(draft.inclination, needs_importance, Some(&draft.plan))?;
        // Where the equalizer ran and found nothing to move, there is nothing to advise.
        let expects_equalizing = draft.options.expects_equalizing && draft.inclination == Inclination::Neither;
        let (mut options, recipe) = (PlanOptions { expects_equalizing, ..draft.options }, draft.recipe);
        let mut refusal = None;
        if let Recipe::Preset(preset) = recipe {
            let plan = &self.plan(&prepared.model, recipe, &options)?;
            let inspection = Inspection { model: &prepared.model, preset, plan, is_pure: options.pure };
            match self.safeguards(&inspection, &prepared, draft.obstacle.as_deref()) {
                Ok(safeguards) => options.safeguards = safeguards,
                // The types and the size are still worth showing.
                Err(error) if !self.request.measures() && error.remedy.is_some() => refusal = Some(error.to_string()),
                Err(error) => return Err(error.about(self.request.input.display())),
            }
        }
        let unscaled = self.plan(&prepared.model, recipe, &options)?;
        let prepared = prepared.with_tensor_scales(unscaled.tensors.iter().collect(), self.request.measures())?;
        let mut plan = self.plan_with_sinks(&prepared, recipe, &options)?;
        explain_not_equalized(&mut plan, draft.obstacle);
        plan.warnings
            .extend(self.idle_equalizing(&prepared).into_iter().chain(refusal.map(PlanWarning::WouldBeRefused)));
        Ok((plan, prepared))
    }

    /// `obstacle` is why a preset that equalizes by default does not.
    fn safeguards(
        &self,
        inspection: &Inspection<'_>,
        prepared: &Prepared,
        obstacle: Option<&str>,
    ) -> Result<Safeguards> {
        // A pure file at the fastest effort is asked for as the reference encoder's bytes.
        let is_reference = inspection.is_pure && self.request.effort == Effort::Fast;
        let obstacle =
            obstacle.filter(|_| self.request.equalize.is_none() && prepared.scales.is_empty() && !is_reference);
        let mut safeguards = obstacle.map(|cause| inspection.outliers(cause)).transpose()?.unwrap_or_default();
        if inspection.is_pure {
            return Ok(Safeguards::new());
        }
        let importance = &prepared.importance(&prepared.measured);
        safeguards.extend(inspection.input_rounding(&EncoderSettings { effort: self.request.effort, importance })?);
        safeguards.extend(inspection.off_grid()?);
        safeguards.extend(inspection.missing_scales()?);
        Ok(safeguards)
    }

    /// A run that runs the model anyway can afford to try first tokens. So can one whose codebooks are slow to search, and
    /// those lose the most sinks.
    fn plan_with_sinks(&self, prepared: &Prepared, recipe: &Recipe, options: &PlanOptions) -> Result<Plan> {
        let replan = &|raised: &Safeguards| {
            let safeguards = options.safeguards.clone().into_iter().chain(raised.clone()).collect();
            self.plan(&prepared.model, recipe, &PlanOptions { safeguards, ..options.clone() })
        };
        let (plan, calibrates) = (self.plan(&prepared.model, recipe, options)?, prepared.calibration.is_some());
        let is_slow = plan.tensors.iter().any(|tensor| tensor.to.scheme().is_some() && !tensor.is_copied());
        let tries = self.request.measures()
            && (calibrates || is_slow || prepared.probe.is_some() || !prepared.scales.is_empty());
        let Some(keeper) = tries.then(|| SinkKeeper::new(&plan, self.monitor)).transpose()?.flatten() else {
            return Ok(plan);
        };
        let probed = calibrates.then(|| self.preparer.probed_importance(prepared)).transpose()?;
        let importance = &prepared.importance(probed.as_ref().unwrap_or(&prepared.measured));
        let settings = EncoderSettings { effort: self.request.effort, importance };
        let is_pinned = options.pure || !matches!(recipe, Recipe::Preset(_));
        keeper.keep(plan, &Means { settings, replan, is_pinned, takes_gains: !calibrates })
    }

    fn idle_equalizing(&self, prepared: &Prepared) -> Option<PlanWarning> {
        let already = self.preparer.is_input_equalized();
        (self.request.equalize == Some(true) && (already || prepared.scales.is_empty()))
            .then_some(PlanWarning::IdleEqualizing { already })
    }

    fn plan(&self, model: &Model, recipe: &Recipe, options: &PlanOptions) -> Result<Plan> {
        Plan::new(model, recipe, options).context(self.request.input.display())
    }

    fn options_for(&self, inclination: Inclination) -> Result<PlanOptions> {
        Ok(self.options(self.preparer.probes(self.preparer.will_equalize(inclination)?)))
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
