//! From a goal to each output's plan and the model that it is encoded from. The two depend on each other: the types decide
//! how strongly to equalize, and the scales take room in the file.

use std::sync::Arc;

use super::encode::EncoderSettings;
use super::importance::ColumnImportance;
use super::plan::{Budget, BudgetSolver, Plan, PlanOptions, PlanWarning, Recipe, SavedPlan};
use super::prepare::{Inclination, Prepared, Preparer};
use super::request::{NamedRecipe, Request};
use super::write::measure_costs;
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

    pub fn for_budget(&mut self, budget: Budget, candidates: &[&'static Format]) -> Result<Planned> {
        let (input, options) = (self.request.input.display(), self.options_for(Inclination::Neither)?);
        // Made first only to refuse an impossible size before any measuring.
        BudgetSolver::new(self.input, budget, candidates, &options).context(&input)?;
        let prepared = self.preparer.prepare(Inclination::Neither, None)?;
        let solver = BudgetSolver::new(&prepared.model, budget, candidates, &options).context(&input)?;
        let measured = prepared.calibration.as_ref().map(|text| measure_costs(text, self.monitor)).transpose()?;
        let (squares, costs) =
            measured.as_ref().map_or((&prepared.measured, None), |(squares, costs)| (squares, Some(costs)));
        let settings = EncoderSettings {
            effort: self.request.effort,
            importance: &ColumnImportance::new(&prepared.model, squares),
        };
        let mut plan = solver.solve(&settings, costs, self.monitor)?;
        plan.warnings.extend(self.idle_equalizing(&prepared));
        Ok((plan, Arc::clone(&prepared)))
    }

    fn draft<'r>(&self, recipe: &'r Recipe) -> Result<Draft<'r>> {
        let (mut inclination, mut obstacle) = (Inclination::Neither, None);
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
        let options = self.options_for(inclination)?;
        Ok(Draft { plan: self.plan(self.input, recipe, &options)?, recipe, options, inclination, obstacle })
    }

    fn finish(&mut self, draft: Draft<'_>) -> Result<Planned> {
        let prepared = self.preparer.prepare(draft.inclination, Some(&draft.plan))?;
        // Where the equalizer ran and found nothing to move, there is nothing to advise.
        let expects_equalizing = draft.options.expects_equalizing && draft.inclination == Inclination::Neither;
        let mut plan =
            self.plan(&prepared.model, draft.recipe, &PlanOptions { expects_equalizing, ..draft.options })?;
        explain_not_equalized(&mut plan, draft.obstacle);
        plan.warnings.extend(self.idle_equalizing(&prepared));
        Ok((plan, prepared))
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
