//! How far a result may be from the reference. `docs/verify.md` derives the defaults.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::error::{Context, Result, bail, ensure, error};
use crate::format::Format;
use crate::gpu::{Activations, Op, Problem};
use crate::{names, user_file};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Tolerance {
    pub atol: f64,
    pub rtol: f64,
    pub nmse: f64,
}

/// 16 roundings of an f32: room for a fused multiply-add, and for a rotation's seven stages.
const DECODING: Tolerance = Tolerance { atol: 0.0, rtol: 1e-6, nmse: 1e-12 };
/// 128 roundings: 16,384 terms of one sign, added in any order, stay within that.
const SUMMING: Tolerance = Tolerance { atol: 0.0, rtol: 8e-6, nmse: 1e-9 };
/// Rounding 16 inputs to within half of 1/127 of their largest moves them by at most 1/63 of their norm.
const INT8: Tolerance = Tolerance { atol: 0.0, rtol: 1.6e-2, nmse: 5e-4 };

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
    activations: Option<Activations>,
}

#[derive(Default)]
pub struct Tolerances {
    /// From the least specific to the most.
    rules: Vec<(Scope, Overrides)>,
    flags: Overrides,
}

impl Tolerances {
    pub fn new(file: Option<&Path>, flags: Overrides) -> Result<Self> {
        let mut tolerances = Self { rules: Vec::new(), flags };
        if let Some(path) = file {
            let table = user_file::read_toml(path)?;
            tolerances.add_table(Scope::default(), table, "").with_context(|| path.display().to_string())?;
        }
        let specificity = |scope: &Scope| (scope.activations.is_some(), scope.format.is_some(), scope.op.is_some());
        tolerances.rules.sort_by_key(|(scope, _)| specificity(scope));
        Ok(tolerances)
    }

    /// One-hot inputs lose nothing by rounding to int8, so there that path is held to the f32 limits.
    pub fn for_case(&self, problem: &Problem, one_hot: bool) -> Tolerance {
        let rounds_inputs = problem.activations == Activations::Int8 && !one_hot;
        let default = match problem.op {
            Op::Dequant => DECODING,
            _ if rounds_inputs => INT8,
            _ => SUMMING,
        };
        let activations = if rounds_inputs { Activations::Int8 } else { Activations::F32 };
        let overrides =
            self.rules.iter().filter(|(scope, _)| scope.covers(problem, activations)).map(|(_, overrides)| overrides);
        overrides.chain([&self.flags]).fold(default, |tolerance, new| Tolerance {
            atol: new.atol.unwrap_or(tolerance.atol),
            rtol: new.rtol.unwrap_or(tolerance.rtol),
            nmse: new.nmse.unwrap_or(tolerance.nmse),
        })
    }

    /// The file's tables that none of `problems` comes under.
    pub fn idle_tables<'a>(&self, problems: impl Iterator<Item = &'a Problem> + Clone) -> Vec<String> {
        // One-hot inputs bring an int8 kernel under the tables for f32 too.
        let reaches = |scope: &Scope, problem: &Problem| {
            scope.covers(problem, problem.activations) || scope.covers(problem, Activations::F32)
        };
        let idle = self.rules.iter().filter(|(scope, _)| !problems.clone().any(|problem| reaches(scope, problem)));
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
    fn covers(self, problem: &Problem, activations: Activations) -> bool {
        self.op.is_none_or(|op| op == problem.op)
            && self.format.is_none_or(|format| format == problem.format)
            && self.activations.unwrap_or(Activations::F32) == activations
    }

    fn names(self) -> Vec<&'static str> {
        [self.op.map(Op::name), self.format.map(Format::name), self.activations.map(Activations::name)]
            .into_iter()
            .flatten()
            .collect()
    }

    fn narrowed(self, name: &str) -> Result<Self> {
        let ops = Op::ALL.map(|op| (op.name(), Self { op: Some(op), ..self }));
        let formats = Format::all().map(|format| (format.name(), Self { format: Some(format), ..self }));
        let int8 = ("int8", Self { activations: Some(Activations::Int8), ..self });
        let narrowed = names::find("op or format", name, ops.into_iter().chain(formats).chain([int8]))?;
        if narrowed.names().len() == self.names().len() {
            bail!(Invalid, "a table may name one op, one format, and int8");
        }
        Ok(narrowed)
    }
}
