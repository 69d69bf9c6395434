//! `[[skip]]` and `[[expect_fail]]`: what a kernel's author says of some cases.

use serde::{Deserialize, Deserializer, de};

use super::interface::Exception;
use crate::base::names::{self, normalise};
use crate::error::{Result, ensure};
use crate::format::Format;
use crate::ops::{Op, Problem};

#[derive(Clone, Default)]
pub struct Rules {
    pub skip: Vec<Rule>,
    pub expect_fail: Vec<Rule>,
}

/// Some cases, and why. An empty list stands for all.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(default, rename = "op", deserialize_with = "ops")]
    ops: Vec<Op>,
    /// They stay names, since the same file may define the formats.
    #[serde(default, rename = "format", deserialize_with = "one_or_several")]
    formats: Vec<String>,
    #[serde(default, rename = "case", deserialize_with = "one_or_several")]
    cases: Vec<String>,
    #[serde(default, rename = "backend", deserialize_with = "one_or_several")]
    backends: Vec<String>,
    reason: String,
}

impl Rules {
    /// Once the formats are defined. `backends` are those that a rule may name.
    pub fn check(&self, backends: &[String]) -> Result<()> {
        for rule in self.skip.iter().chain(&self.expect_fail) {
            ensure!(!rule.reason.trim().is_empty(), Invalid, "each `skip` and `expect_fail` needs a reason");
            rule.formats.iter().try_for_each(|name| Format::by_name(name).map(drop))?;
            ensure!(rule.backends.is_empty() || !backends.is_empty(), Invalid, "only a rule for ggml has a `backend`");
            for name in &rule.backends {
                names::find("back end", name, backends.iter().map(|known| (known.as_str(), ())))?;
            }
        }
        Ok(())
    }

    pub fn for_backend(&self, backend: &str) -> Self {
        let kept = |rules: &[Rule]| rules.iter().filter(|rule| is_among(backend, &rule.backends)).cloned().collect();
        Self { skip: kept(&self.skip), expect_fail: kept(&self.expect_fail) }
    }

    pub fn exception(&self, problem: &Problem, case: &str) -> Option<Exception<'_>> {
        let covers = |rule: &&Rule| {
            (rule.ops.is_empty() || rule.ops.contains(&problem.op()))
                && (rule.formats.is_empty() || rule.names(problem.format))
                && is_among(case, &rule.cases)
        };
        let skip = self.skip.iter().find(covers).map(|rule| Exception::Skip(&rule.reason));
        skip.or_else(|| self.expect_fail.iter().find(covers).map(|rule| Exception::ExpectFailure(&rule.reason)))
    }

    pub fn skips_all_of(&self, format: &Format) -> bool {
        self.skip.iter().any(|rule| rule.ops.is_empty() && rule.cases.is_empty() && rule.names(format))
    }
}

impl Rule {
    fn names(&self, format: &Format) -> bool {
        self.formats.iter().any(|name| Format::by_name(name).is_ok_and(|named| named.name() == format.name()))
    }
}

fn is_among(name: &str, names: &[String]) -> bool {
    names.is_empty() || names.iter().any(|listed| normalise(listed) == normalise(name))
}

pub fn ops<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Op>, D::Error> {
    let names: Vec<String> = one_or_several(input)?;
    names.iter().map(|name| Op::by_name(name).map_err(de::Error::custom)).collect()
}

pub fn one_or_several<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    let values = match toml::Value::deserialize(input)? {
        toml::Value::Array(values) => values,
        one => vec![one],
    };
    values.into_iter().map(|value| T::deserialize(value).map_err(|error| de::Error::custom(error.message()))).collect()
}
