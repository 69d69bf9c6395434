//! Benchmark results as a page.

use super::chart::COLOURS;
use super::figures::{Figure, figures};
use super::sheet::Sheet;
use super::{BenchReport, summary};
use crate::report::page::{self, escape};

impl BenchReport<'_> {
    pub fn html(&self) -> String {
        let charts: String = figures(self.runs).iter().map(figure).collect();
        let tables: String = Sheet::for_each_op(self.runs)
            .iter()
            .map(|sheet| page::table(&sheet.title, &sheet.headings, &sheet.rows))
            .collect();
        let verdict: String = self.checks.text().trim().lines().map(|line| escape(line) + "\n").collect();
        let class = if self.checks.passed() { "passed" } else { "failed" };
        let verdict = if verdict.is_empty() { verdict } else { format!("<pre class=\"{class}\">{verdict}</pre>\n") };
        let summary: String =
            summary::lines(self.runs).iter().map(|line| format!("<p>{}</p>\n", escape(line))).collect();
        let facts = page::facts(&self.facts());
        let body = format!("{verdict}{summary}{facts}<main>\n{charts}</main>\n<h2>Every result</h2>\n{tables}");
        let footer = "Made by <code>qtool bench</code>. Each kernel was checked against the CPU decoder before it was timed. \
                      A whisker is one standard deviation of the samples either way.";
        page::page(&self.title(), &[] as &[(&str, String)], "", &body, footer)
    }
}

fn figure(Figure { title, note, legend, svg }: &Figure) -> String {
    let entry = |(index, name): (usize, &String)| {
        format!(
            r#"<li class="s{}{}">{}</li>"#,
            index % COLOURS,
            if index / COLOURS % 2 == 1 { " dashed" } else { "" },
            escape(name)
        )
    };
    let legend: String = legend.iter().enumerate().map(entry).collect();
    format!("<figure><figcaption><b>{}</b>{note}</figcaption><ul>{legend}</ul>{svg}</figure>\n", escape(title))
}
