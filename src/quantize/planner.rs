//! From a goal to each output's plan and the model that it is encoded from. The two depend on each other: the types decide
//! how strongly to equalize, and the scales take room in the file.

use std::sync::Arc;

use super::costs::measure_costs;
use super::encode::EncoderSettings;
use super::importance::ColumnImportance;
use super::plan::{Budget, BudgetSolver, Plan, PlanOptions, PlanWarning, PlannedTensor, Recipe, SavedPlan};
use super::prepare::{Inclination, Prepared, Preparer};
use super::request::{NamedRecipe, Request};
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
    pub check_room: &'a dyn Fn(&[u64]) -> Result<()>,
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
        (self.check_room)(&Vec::from_iter(drafts.iter().map(|draft| draft.plan.output_bytes())))?;
        drafts.into_iter().map(|draft| self.finish(draft)).collect()
    }

    pub fn for_saved(&mut self, saved: &SavedPlan) -> Result<Planned> {
        let (recipe, options) = (Recipe::List(saved.types()?), self.options(saved.measured));
        saved.check_model(&self.plan(self.input, &recipe, &options)?)?;
        let prepared = self.preparer.prepare_saved(saved)?;
        let mut plan = self.plan(&prepared.model, &recipe, &options)?;
        explain_not_equalized(&mut plan, Some("its plan has no scales, so make a new plan".into()));
        Ok((plan, prepared))
    }

    pub fn for_budgets(&mut self, budgets: &[Budget], candidates: &[&'static Format]) -> Result<Vec<Planned>> {
        let drafts = budgets.iter().map(|&budget| self.draft_budget(budget, candidates)).collect::<Result<Vec<_>>>()?;
        (self.check_room)(&Vec::from_iter(budgets.iter().map(|budget| budget.about_bytes(self.input))))?;
        // With calibration nothing is probed, so all the outputs are prepared alike.
        let (mut measured, mut plans) = (None, Vec::new());
        for (&budget, (options, needs_importance)) in budgets.iter().zip(drafts) {
            let prepared = self.preparer.prepare(self.inclination(), needs_importance, None)?;
            let solver = self.solver(&prepared.model, budget, candidates, &options)?;
            if let Some(text) = prepared.calibration.as_ref().filter(|_| measured.is_none()) {
                measured = Some(measure_costs(text, self.monitor)?);
            }
            let (squares, costs) =
                measured.as_ref().map_or((&prepared.measured, None), |(squares, costs)| (squares, Some(costs)));
            let importance = &ColumnImportance::new(&prepared.model, squares);
            let mut plan =
                solver.solve(&EncoderSettings { effort: self.request.effort, importance }, costs, self.monitor)?;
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
        let (mut inclination, mut obstacle) = (self.inclination(), None);
        match recipe {
            Recipe::Preset(preset) if !preset.base.is_quantized() => inclination = Inclination::Undo,
            Recipe::Preset(preset) if preset.base.rotate_input.is_some() && self.request.effort != Effort::Fast => {
                match self.preparer.will_equalize(Inclination::Equalize) {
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
        let mut plan =
            self.plan(&prepared.model, draft.recipe, &PlanOptions { expects_equalizing, ..draft.options })?;
        explain_not_equalized(&mut plan, draft.obstacle);
        plan.warnings.extend(self.idle_equalizing(&prepared));
        Ok((plan, prepared))
    }

    /// Where the recipe has none of its own. The equalizer leaves alone the types that gain nothing.
    fn inclination(&self) -> Inclination {
        if self.request.is_best { Inclination::Equalize } else { Inclination::Neither }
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
