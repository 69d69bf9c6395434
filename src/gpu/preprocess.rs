//! Joining the files of `shaders/` into one WGSL module.
//!
//! | Line | Effect |
//! |---|---|
//! | `#import name` | the file `common/name.wgsl`, once |
//! | `#define FLAG` | sets a flag for the lines and files that follow |
//! | `#if FLAG`, `#if !FLAG`, `#else`, `#endif` | keeps or drops lines |
//! | `#unroll` | repeats the body of the loop on the next line, with a constant for its counter |
//!
//! WGSL has no way to ask for unrolling, and an array that a loop indexes lives in slow memory
//! unless the loop is unrolled. The files are ours, so a mistake in one is a panic that any test meets.

use std::collections::BTreeSet;

macro_rules! common_files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../shaders/common/", $name, ".wgsl")))),*] };
}

const COMMON: &[(&str, &str)] = common_files!(
    "chunks" "codebook" "f32_levels" "fields" "fp4" "grid" "inputs_f32" "inputs_int8" "iq1_points" "iq4_levels" "k_scales"
    "loads" "multiplicands" "params" "polar" "product" "quad" "reduce" "rotation" "rounding" "row_results" "row_sums"
    "signed_points" "tiles" "turbo" "two_bit_planes" "unit"
);

/// Everything that makes one module differ from another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ShaderVariant {
    pub files: Vec<&'static str>,
    pub constants: Vec<(&'static str, usize)>,
    pub flags: BTreeSet<&'static str>,
    /// Software adapters take long to compile unrolled code and gain little from it.
    pub unroll: bool,
}

impl ShaderVariant {
    pub fn source(&self) -> String {
        // WGSL wants its directives before any declaration.
        let (directives, lines): (Vec<&str>, Vec<&str>) =
            self.select().lines.iter().partition(|line| line.starts_with("enable "));
        let mut source = directives.concat();
        source.extend(self.constants.iter().map(|(name, value)| format!("const {name} = {value}u;\n")));
        self.expand(&lines, &mut source);
        source
    }

    /// Whether a flag is set once the files have been read.
    pub fn defines(&self, flag: &str) -> bool {
        self.select().flags.contains(flag)
    }

    fn select(&self) -> Selection {
        let mut selection = Selection { flags: self.flags.clone(), ..Selection::default() };
        self.files.iter().for_each(|file| selection.add(file));
        selection
    }

    fn expand(&self, mut lines: &[&str], out: &mut String) {
        while let [line, rest @ ..] = lines {
            lines = rest;
            if line.trim() != "#unroll" {
                out.extend([line, "\n"]);
            } else if self.unroll {
                let indent = &line[..line.len() - "#unroll".len()];
                let end =
                    rest.iter().position(|line| line.strip_prefix(indent) == Some("}")).expect("a loop has an end");
                let (counter, count) = self.loop_range(rest[0]);
                for value in 0..count {
                    out.push_str(&format!("{indent}{{\n{indent}    const {counter} = {value}u;\n"));
                    self.expand(&rest[1..=end], out);
                }
                lines = &rest[end + 1..];
            }
        }
    }

    /// The counter and the count of `for (var i = 0u; i < COUNT; i++) {`.
    fn loop_range<'a>(&self, header: &'a str) -> (&'a str, usize) {
        let words: Vec<_> = header.split_whitespace().collect();
        let ["for", "(var", counter, "=", "0u;", _, "<", bound, _, "{"] = words[..] else {
            panic!("cannot unroll {header}")
        };
        let bound = bound.trim_end_matches(';');
        let named = self.constants.iter().find(|(name, _)| *name == bound).map(|(_, value)| *value);
        (
            counter,
            named.or_else(|| bound.strip_suffix('u')?.parse().ok()).unwrap_or_else(|| panic!("unknown bound {bound}")),
        )
    }
}

#[derive(Default)]
struct Selection {
    lines: Vec<&'static str>,
    flags: BTreeSet<&'static str>,
    imported: BTreeSet<&'static str>,
}

impl Selection {
    fn add(&mut self, file: &'static str) {
        let mut conditions = Vec::new();
        for line in file.lines() {
            match line.split_once(' ').unwrap_or((line, "")) {
                ("#if", flag) => {
                    conditions.push(self.flags.contains(flag.trim_start_matches('!')) != flag.starts_with('!'))
                }
                ("#else", _) => *conditions.last_mut().expect("#else follows #if") ^= true,
                ("#endif", _) => drop(conditions.pop()),
                _ if conditions.contains(&false) => {}
                ("#define", flag) => drop(self.flags.insert(flag)),
                ("#import", name) => {
                    if self.imported.insert(name) {
                        self.add(
                            COMMON.iter().find(|(known, _)| *known == name).expect("imports are listed in COMMON").1,
                        );
                    }
                }
                _ => self.lines.push(line),
            }
        }
    }
}
