//! Benchmark results as a page, and as charts that stand alone.

use serde_json::json;

use super::sheet::Sheet;
use super::{BenchReport, facts, figures, glance, overview, speeds, summary, trust};
use crate::base::text::distinct;
use crate::report::page::{self, PageTable};

/// Of a chart's name, which is well within what any file system takes.
const MOST_LETTERS: usize = 96;
/// So many are on the first screen, and all are among the details.
const FIRST_CAVEATS: usize = 3;

impl BenchReport<'_> {
    pub fn html(&self) -> String {
        let table = |Sheet { title, headings, rows, .. }| PageTable { title, headings, rows };
        let tables = [speeds::sheets(self.runs), Sheet::for_each_op(self.runs)].into_iter().flatten();
        let has_verdict = self.checks.headline().is_some();
        let context = json!({
            "title": facts::title(self.runs),
            "bylines": facts::bylines(self.runs),
            "checks": Vec::from_iter(self.checks.text().trim().lines()),
            "has_verdict": has_verdict,
            "passed": self.checks.passed(),
            "conclusions": summary::conclusions(self.runs),
            "tiles": glance::tiles(self.runs),
            "findings": trust::findings(self.runs, if has_verdict { 0 } else { FIRST_CAVEATS }),
            "overview": overview::figures(self.runs),
            "ops": summary::for_each_op(self.runs),
            "facts": facts::facts(self.runs),
            "figures": figures::figures(self.runs),
            "tables": Vec::from_iter(tables.map(table)),
        });
        page::render("bench.html", context)
    }

    /// Each of the page's, with a name for its file.
    pub fn charts(&self) -> Vec<(String, String)> {
        let (mut charts, bylines) = (Vec::<(String, String)>::new(), facts::bylines(self.runs));
        let source =
            if let [only] = self.runs { distinct([only.label.clone()].into_iter().chain(bylines)) } else { bylines };
        for figure in overview::figures(self.runs).into_iter().chain(figures::figures(self.runs)) {
            let words =
                figure.title.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
            let mut stem = Vec::from_iter(words).join("-").to_lowercase();
            stem.truncate(MOST_LETTERS);
            let mut names =
                (1..).map(|count| if count == 1 { format!("{stem}.svg") } else { format!("{stem}-{count}.svg") });
            let name = names.find(|name| charts.iter().all(|(taken, _)| taken != name)).expect("they never end");
            charts.push((name, page::chart(figure, &source)));
        }
        charts
    }
}
