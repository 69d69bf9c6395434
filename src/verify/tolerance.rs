//! The tolerances that a user gives in place of the defaults.

use std::collections::BTreeMap;
use std::path::Path;

use crate::base::names;
use crate::base::user_file;
use crate::error::{Context, Result, bail, ensure, error};
use crate::format::Format;
use crate::ops::{Op, Precision, Problem, Tolerance};
use crate::runner::Runner;

/// Values in place of the defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Overrides {
    pub atol: Option<f64>,
    pub rtol: Option<f64>,
    pub nmse: Option<f64>,
}

/// The cases that a table of a tolerance file is for.
#[derive(Clone, Copy, Default, PartialEq)]
struct Scope {
    op: Option<Op>,
    format: Option<&'static Format>,
    /// Without one, a table is for f32 arithmetic alone.
    precision: Option<Precision>,
}

#[derive(Clone, Default)]
pub struct Tolerances {
    /// From the least specific to the most.
    rules: Vec<(Scope, Overrides)>,
    flags: Overrides,
    /// In place of what each runner says of itself.
    pub precision: Option<Precision>,
}

impl Tolerances {
    pub fn new(file: Option<&Path>, flags: Overrides) -> Result<Self> {
        let mut tolerances = Self { flags, ..Self::default() };
        if let Some(path) = file {
            let table = user_file::read_toml(path)?;
            tolerances.add_table(Scope::default(), table, "").with_context(|| path.display().to_string())?;
        }
        let specificity = |scope: &Scope| (scope.precision.is_some(), scope.format.is_some(), scope.op.is_some());
        tolerances.rules.sort_by_key(|(scope, _)| specificity(scope));
        Ok(tolerances)
    }

    /// One-hot inputs lose nothing by rounding to int8, so there that path comes under the tables for f32.
    pub fn for_case(&self, problem: &Problem, precision: Precision, one_hot: bool) -> Tolerance {
        let default = precision.tolerance(problem, one_hot);
        let precision = if one_hot && precision == Precision::Int8 { Precision::F32 } else { precision };
        let overrides =
            self.rules.iter().filter(|(scope, _)| scope.covers(problem, precision)).map(|(_, overrides)| overrides);
        overrides.chain([&self.flags]).fold(default, |tolerance, new| Tolerance {
            atol: new.atol.unwrap_or(tolerance.atol),
            rtol: new.rtol.unwrap_or(tolerance.rtol),
            nmse: new.nmse.unwrap_or(tolerance.nmse),
        })
    }

    pub fn precision_of(&self, runner: &dyn Runner, problem: &Problem) -> Precision {
        self.precision.unwrap_or_else(|| runner.precision(problem))
    }

    /// Whether a case gets more room, in any of the three, than its runner's own class would give it.
    pub fn loosens(&self, runner: &dyn Runner, problem: &Problem, one_hot: bool) -> bool {
        let (own, given) = (
            runner.precision(problem).tolerance(problem, one_hot),
            self.for_case(problem, self.precision_of(runner, problem), one_hot),
        );
        given.atol > own.atol || given.rtol > own.rtol || given.nmse > own.nmse
    }

    /// The file's tables that none of `cases` comes under.
    pub fn idle_tables(&self, cases: &[(Problem, Precision)]) -> Vec<String> {
        let reaches = |scope: &Scope, (problem, precision): &(Problem, Precision)| {
            scope.covers(problem, *precision) || *precision == Precision::Int8 && scope.covers(problem, Precision::F32)
        };
        let idle = self.rules.iter().filter(|(scope, _)| !cases.iter().any(|case| reaches(scope, case)));
        idle.map(|(scope, _)| format!("[{}]", scope.names().join("."))).collect()
    }

    fn add_table(&mut self, scope: Scope, table: toml::Table, path: &str) -> Result<()> {
        let mut limits = BTreeMap::new();
        for (key, value) in table {
            let place = format!("{path}{}", key.escape_debug());
            if let toml::Value::Table(inner) = value {
                let scope = scope.narrowed(&key).with_context(|| format!("[{place}]"))?;
                self.add_table(scope, inner, &format!("{place}."))?;
                continue;
            }
            let name =
                names::find("key", &key, ["atol", "rtol", "nmse"].map(|name| (name, name))).context(place.clone())?;
            let limit = value.as_float().or(value.as_integer().map(|integer| integer as f64));
            let limit = limit
                .filter(|limit| limit.is_finite() && *limit >= 0.0)
                .ok_or_else(|| error!(Invalid, "{place} must be a finite number, 0 or more, without quotes"))?;
            ensure!(limits.insert(name, limit).is_none(), Invalid, "{place} is given twice");
        }
        if !limits.is_empty() {
            ensure!(
                self.rules.iter().all(|(known, _)| *known != scope),
                Invalid,
                "[{}] is given twice",
                path.trim_end_matches('.')
            );
            self.rules.push((
                scope,
                Overrides { atol: limits.remove("atol"), rtol: limits.remove("rtol"), nmse: limits.remove("nmse") },
            ));
        }
        Ok(())
    }
}

impl Scope {
    fn covers(self, problem: &Problem, precision: Precision) -> bool {
        self.op.is_none_or(|op| op == problem.op())
            && self.format.is_none_or(|format| format.name() == problem.format.name())
            && self.precision.unwrap_or(Precision::F32) == precision
    }

    fn names(self) -> Vec<&'static str> {
        [self.op.map(Op::name), self.format.map(Format::name), self.precision.map(Precision::name)]
            .into_iter()
            .flatten()
            .collect()
    }

    fn narrowed(self, name: &str) -> Result<Self> {
        let ops = Op::ALL.map(|op| (op.name(), Self { op: Some(op), ..self }));
        let formats = Format::all().map(|format| (format.name(), Self { format: Some(format), ..self }));
        let precisions =
            Precision::ALL[1..].iter().map(|&found| (found.name(), Self { precision: Some(found), ..self }));
        let narrowed = names::find("op or format", name, ops.into_iter().chain(formats).chain(precisions))?;
        if narrowed.names().len() == self.names().len() {
            bail!(Invalid, "a table may name one op, one format, and one precision");
        }
        Ok(narrowed)
    }
}
