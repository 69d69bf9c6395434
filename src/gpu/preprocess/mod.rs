//! Joining the files of `shaders/` into one WGSL module.
//!
//! They go through the same preprocessor as users' shaders, and `#include "name.wgsl"` takes a file of `shaders/common/`.
//! Then `#unroll` repeats the body of the loop on the next line, with a constant for its counter: WGSL has no way to ask for
//! that, and an array that a loop indexes lives in slow memory unless the loop is unrolled.
//!
//! The files are ours, so a mistake in one is a panic that any test meets.

mod source;

use std::collections::BTreeSet;

pub use source::Source;

macro_rules! common_files {
    ($($name:literal)*) => { &[$((concat!($name, ".wgsl"), include_str!(concat!("../../../shaders/common/", $name, ".wgsl")))),*] };
}

const COMMON: &[(&str, &str)] = common_files!(
    "activation" "chunks" "codebook" "core_weights" "cores" "f32_levels" "fields" "fp4" "grid" "head" "head_sums" "inputs_f32" "inputs_int8"
    "iq1_points" "iq4_levels" "k_scales" "loads" "multiplicands" "ordered" "params" "polar" "product" "quad" "reduce" "rotation"
    "rounding" "row_results" "row_sums" "scoring" "signed_points" "staging" "tiles" "to_half" "turbo" "turns" "two_bit_planes" "unit"
);

/// Everything that makes one module differ from another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ShaderVariant {
    pub files: Vec<&'static str>,
    pub constants: Vec<(&'static str, usize)>,
    /// Each is defined, in upper case.
    pub flags: BTreeSet<&'static str>,
    /// Software adapters take long to compile unrolled code and gain little from it.
    pub unroll: bool,
}

impl ShaderVariant {
    pub fn source(&self) -> String {
        // A flag is a macro, and would replace the constant's name.
        assert!(self.constants.iter().all(|(name, _)| self.flags.iter().all(|flag| !flag.eq_ignore_ascii_case(name))));
        let joined = self.joined().text;
        // WGSL wants its directives before any declaration.
        let is_directive = |line: &&str| line.starts_with("enable ") || line.starts_with("diagnostic(");
        let (directives, lines): (Vec<&str>, Vec<&str>) = joined.lines().partition(is_directive);
        let mut source = directives.concat();
        source.extend(self.constants.iter().map(|(name, value)| format!("const {name} = {value}u;\n")));
        self.expand(&lines, &mut source);
        source
    }

    /// Whether a flag is set once the files have been read.
    pub fn defines(&self, flag: &str) -> bool {
        self.joined().defines(flag)
    }

    fn joined(&self) -> Source {
        let source = Source::built_in(&self.files, COMMON, self.flags.iter().map(|flag| flag.to_uppercase()));
        source.unwrap_or_else(|error| panic!("{error}"))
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
