//! Markdown in which users' text stays text.

/// A heading that starts with `>` aligns its column right.
pub fn table(headings: &[impl AsRef<str>], rows: &[Vec<String>]) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let headings = || headings.iter().map(AsRef::as_ref);
    let mut text = line(headings().map(|heading| escape(heading.trim_start_matches('>'))).collect());
    text += &line(headings().map(|heading| if heading.starts_with('>') { "--:" } else { "---" }.into()).collect());
    text.extend(rows.iter().map(|row| line(row.iter().map(|cell| escape(cell)).collect())));
    text
}

pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    let characters: Vec<_> = text.chars().collect();
    for (index, &character) in characters.iter().enumerate() {
        // An underscore within a word, as in q4_k, is no emphasis.
        let is_within_word = index > 0
            && characters[index - 1].is_alphanumeric()
            && characters.get(index + 1).is_some_and(|next| next.is_alphanumeric());
        match character {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '_' if is_within_word => escaped.push(character),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '~' | '$' => escaped.extend(['\\', character]),
            _ => escaped.push(character),
        }
    }
    escaped
}
