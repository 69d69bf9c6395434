//! The frame of every HTML report: one self-contained page, with no scripts and nothing fetched.

use crate::text::printable;

/// `body` and `footer` are HTML already; `style` is added to the shared one.
pub fn page(title: &str, facts: &[(impl AsRef<str>, String)], style: &str, body: &str, footer: &str) -> String {
    let (title, facts) = (escape(title), self::facts(facts));
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{}{style}</style>
</head>
<body>
<h1>{title}</h1>
{facts}{body}<footer>{footer}</footer>
</body>
</html>
"#,
        include_str!("page.css")
    )
}

pub fn facts(facts: &[(impl AsRef<str>, String)]) -> String {
    let fact =
        |(name, value): &(_, String)| format!("<dt>{}</dt><dd>{}</dd>", escape(AsRef::as_ref(name)), escape(value));
    if facts.is_empty() { String::new() } else { format!("<dl>{}</dl>\n", facts.iter().map(fact).collect::<String>()) }
}

/// A table that folds away. A heading that starts with `>` aligns its column right.
pub fn table(title: &str, headings: &[impl AsRef<str>], rows: &[Vec<String>]) -> String {
    let row = |tag: &str, cells: &mut dyn Iterator<Item = &str>| {
        let class = |heading: &str| if heading.starts_with('>') { r#" class="number""# } else { "" };
        let cells = cells
            .zip(headings)
            .map(|(cell, heading)| format!("<{tag}{}>{}</{tag}>", class(heading.as_ref()), escape(cell)));
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };
    let mut html = format!("<details open><summary>{}</summary><table>\n", escape(title));
    html += &row("th", &mut headings.iter().map(|heading| heading.as_ref().trim_start_matches('>')));
    html.extend(rows.iter().map(|cells| row("td", &mut cells.iter().map(String::as_str))));
    html + "</table></details>\n"
}

pub fn escape(text: &str) -> String {
    printable(text.as_bytes()).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
