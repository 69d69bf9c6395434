//! Putting bytes and numbers into words.

use std::fmt::Write;

/// Text from a file or a driver, safe for a terminal: control characters, direction overrides, the two
/// characters that XML forbids, and bytes that are not UTF-8 are escaped.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control()
                || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
            {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

pub fn printable_path(path: &std::path::Path) -> String {
    printable(path.as_os_str().as_encoded_bytes())
}

/// A size in powers of 1000, to three digits or more.
pub fn size(bytes: u64) -> String {
    scaled(bytes as f64, &["B", "kB", "MB", "GB", "TB"])
}

/// A large count, such as `1.71 B` weights.
pub fn count(value: f64) -> String {
    scaled(value, &["", "k", "M", "B", "T"]).trim_end().to_owned()
}

fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = match value {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[unit])
}

/// `1 tensor`, `2 tensors`.
pub fn plural(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first `most` of `items`, and how many more there are.
pub fn listing(items: impl IntoIterator<Item = impl AsRef<str>>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(most).map(|item| item.as_ref().to_owned()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Drops whichever of the lower-case `suffixes` ends `name`, in any letter case.
pub fn without_suffix<'a>(name: &'a str, suffixes: &[&str]) -> &'a str {
    let lower = name.to_ascii_lowercase();
    &name[..suffixes.iter().find_map(|suffix| lower.strip_suffix(suffix)).map_or(name.len(), str::len)]
}

/// Each item once, in the order in which they first come.
pub fn distinct<T: Eq + std::hash::Hash + Clone>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = std::collections::HashSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_could_drive_a_terminal() {
        assert_eq!(printable(b"a\x1b[2J\xffb\n"), "a\\u{1b}[2J\\xffb\\n");
        assert_eq!(printable("名前\u{202e}".as_bytes()), "名前\\u{202e}");
    }

    #[test]
    fn sizes_keep_three_digits() {
        let sizes = [0, 999, 1000, 999_600, 12_345_678, 3_424_735_392].map(size);
        assert_eq!(sizes, ["0 B", "999 B", "1.00 kB", "1.00 MB", "12.3 MB", "3.42 GB"]);
    }
}
