//! Benchmark results as a page.

use serde_json::json;

use super::figures::figures;
use super::sheet::Sheet;
use super::{BenchReport, speeds, summary};
use crate::report::page::{self, PageTable};

impl BenchReport<'_> {
    pub fn html(&self) -> String {
        let table = |Sheet { title, headings, rows, .. }| PageTable {
            title,
            headings: headings.iter().map(ToString::to_string).collect(),
            rows,
        };
        let context = json!({
            "title": self.title(),
            "verdict": Vec::from_iter(self.checks.text().trim().lines()),
            "passed": self.checks.passed(),
            "summary": summary::lines(self.runs),
            "facts": self.facts(),
            "speeds": Vec::from_iter(speeds::sheets(self.runs).into_iter().map(table)),
            "figures": figures(self.runs),
            "tables": Vec::from_iter(Sheet::for_each_op(self.runs).into_iter().map(table)),
        });
        page::render("bench.html", context)
    }
}
