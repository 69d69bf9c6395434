//! One self-contained page: no scripts, and nothing fetched.

use std::fmt::Write;

use super::BenchReport;
use super::chart::COLOURS;
use super::figures::{Figure, figures};
use super::sheet::Sheet;
use crate::text::printable;

pub fn page(report: &BenchReport<'_>) -> String {
    let title = escape(&report.title());
    let facts: String = report
        .facts()
        .iter()
        .map(|(name, value)| format!("<dt>{}</dt><dd>{}</dd>", escape(name), escape(value)))
        .collect();
    let charts: String = figures(report.runs).iter().map(figure).collect();
    let tables: String = Sheet::for_each_op(report.runs).iter().map(table).collect();
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{}</style>
</head>
<body>
<h1>{title}</h1>
<dl>{facts}</dl>
<main>
{charts}</main>
<h2>Every result</h2>
{tables}<footer>Made by <code>qtool bench</code>. Each GPU kernel was checked against the CPU decoder before it was timed.</footer>
</body>
</html>
"#,
        include_str!("page.css")
    )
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

fn table(sheet: &Sheet) -> String {
    let row = |tag: &str, cells: &mut dyn Iterator<Item = &str>| {
        let class = |heading: &String| if heading.starts_with('>') { r#" class="number""# } else { "" };
        let cells: String = cells
            .zip(&sheet.headings)
            .map(|(cell, heading)| format!("<{tag}{}>{}</{tag}>", class(heading), escape(cell)))
            .collect();
        format!("<tr>{cells}</tr>\n")
    };
    let mut html = format!("<details open><summary>{}</summary><table>\n", escape(&sheet.title));
    html += &row("th", &mut sheet.headings.iter().map(|heading| heading.trim_start_matches('>')));
    html.extend(sheet.rows.iter().map(|cells| row("td", &mut cells.iter().map(String::as_str))));
    let _ = writeln!(html, "</table></details>");
    html
}

pub fn escape(text: &str) -> String {
    printable(text.as_bytes()).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
