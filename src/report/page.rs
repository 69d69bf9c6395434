//! HTML reports: each is one self-contained page, with no scripts and nothing fetched. They are the files of `templates/`,
//! and every value that goes into one is escaped.

use minijinja::{Environment, Value};
use serde::Serialize;

use super::chart::{Caption, Svg, captioned, with_margin};
use crate::base::text::printable;

const TEMPLATES: [(&str, &str); 8] = [
    ("chart.css", include_str!("templates/chart.css")),
    ("chart.svg.xml", include_str!("templates/chart.svg.xml")),
    ("page.html", include_str!("templates/page.html")),
    ("page.css", include_str!("templates/page.css")),
    ("parts.html", include_str!("templates/parts.html")),
    ("bench.html", include_str!("templates/bench.html")),
    ("eval.html", include_str!("templates/eval.html")),
    ("inspect.html", include_str!("templates/inspect.html")),
];

/// It folds away. A heading that starts with `>` aligns its column right.
#[derive(Serialize)]
pub struct PageTable {
    pub title: String,
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

#[derive(Serialize)]
pub struct Figure {
    pub title: String,
    pub note: &'static str,
    /// The names of the series, in the order of their colours.
    pub legend: Vec<String>,
    pub svg: Svg,
}

/// An SVG file that stands alone. `source` says what was measured.
pub fn chart(Figure { title, note, legend, svg }: Figure, source: &[String]) -> String {
    let (svg, [width, height]) = captioned(svg, &Caption { title: &title, note, legend: &legend, source });
    render("chart.svg.xml", serde_json::json!({ "title": title, "svg": svg, "width": width, "height": height }))
}

/// The same with no caption, for a chart that names its own axes.
pub fn image(title: &str, svg: Svg) -> String {
    let (svg, [width, height]) = with_margin(svg);
    render("chart.svg.xml", serde_json::json!({ "title": title, "svg": svg, "width": width, "height": height }))
}

pub fn render(template: &str, context: impl Serialize) -> String {
    let mut environment = Environment::new();
    for (name, source) in TEMPLATES {
        environment.add_template(name, source).expect("the templates are valid");
    }
    // In place of the default, which lets control characters through and turns every slash of a path into an entity.
    environment.set_formatter(|out, _, value: &Value| {
        let text = value.to_string();
        Ok(out.write_str(&if value.is_safe() { text } else { escape(&text) })?)
    });
    let page =
        environment.get_template(template).and_then(|template| template.render(minijinja::value::Serde(context)));
    page.expect("a template is given all that it uses") + "\n"
}

fn escape(text: &str) -> String {
    printable(text.as_bytes()).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
