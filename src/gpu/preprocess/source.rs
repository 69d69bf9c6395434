//! Preprocessing a shader, ours or a user's. WGSL gets the usual part of C's preprocessor; GLSL has its own, but for `#include`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::base::expression::Expression;
use crate::base::user_file;
use crate::error::{Context, Result, bail, ensure, error};
use crate::gpu::GpuError;
use crate::output::is_same_place;

const MOST_NESTING: usize = 32;
const MOST_BYTES: usize = 16_000_000;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns here are valid")
}

static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)\b[A-Za-z_]\w*"));

static DEFINED: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)\bdefined *(?:\( *(\w+) *\)| (\w+))"));
static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"/\*.*?\*/"));

#[derive(Default)]
pub struct Source {
    pub text: String,
    pub files: Vec<PathBuf>,
    /// For each line of the text, its file and its line there.
    pub(in crate::gpu) origins: Vec<(usize, usize)>,
    includes: Vec<PathBuf>,
    /// For one of ours, the files that it may include, by name.
    library: &'static [(&'static str, &'static str)],
    /// The files that have `#pragma once`.
    once: Vec<PathBuf>,
    defines: BTreeMap<String, String>,
    /// The names that the manifest defines. As in llama.cpp's preprocessor, the shader cannot change those.
    given: Vec<String>,
    /// Those of them that no file has in it.
    pub unused: Vec<String>,
    is_glsl: bool,
    /// The files that are being read, the outermost first.
    open: Vec<PathBuf>,
}

/// One `#if`.
struct Condition {
    holds: bool,
    /// Whether no later branch may hold.
    is_settled: bool,
}

impl Source {
    fn of_user(includes: &[PathBuf], defines: BTreeMap<String, String>) -> Self {
        let given = Vec::from_iter(defines.keys().cloned());
        Self { includes: includes.into(), defines, unused: given.clone(), given, ..Self::default() }
    }

    pub fn of_wgsl(path: &Path, includes: &[PathBuf], defines: BTreeMap<String, String>) -> Result<Self> {
        let mut source = Self::of_user(includes, defines);
        source.add_file(path).map(|()| source)
    }

    /// Of some texts one after another, with these names defined.
    pub(super) fn built_in(
        texts: &[&str],
        library: &'static [(&'static str, &'static str)],
        flags: impl Iterator<Item = String>,
    ) -> Result<Self> {
        let mut source = Self { library, defines: flags.map(|flag| (flag, "1".into())).collect(), ..Self::default() };
        texts.iter().try_for_each(|text| source.add_text(Path::new("built-in"), text))?;
        Ok(source)
    }

    pub(super) fn defines(&self, name: &str) -> bool {
        self.defines.contains_key(name)
    }

    /// `constants` are specialization constants, by name or by id.
    pub fn of_glsl(
        path: &Path,
        includes: &[PathBuf],
        defines: BTreeMap<String, String>,
        constants: &[(&str, f64)],
    ) -> Result<Self> {
        let mut source = Self { is_glsl: true, ..Self::of_user(includes, defines) };
        source.add_file(path)?;
        // naga knows neither specialization constants nor hints to unroll.
        let declaration = pattern(r"layout *\( *constant_id *= *(\d+) *\) *const +(\w+) +(\w+) *= *([^;\n]+);");
        let (mut by_id, mut used) = (BTreeMap::new(), Vec::new());
        let mut given = |names: [&str; 2]| {
            let found = constants.iter().find(|(name, _)| names.contains(name));
            found.map(|(name, value)| (used.push(*name), value.to_string()).1)
        };
        let text = declaration.replace_all(&source.text, |found: &Captures<'_>| {
            let value = given([&found[1], &found[3]]).unwrap_or_else(|| found[4].to_owned());
            by_id.insert(found[1].to_owned(), value.clone());
            format!("const {0} {1} = {0}({value});", &found[2], &found[3])
        });
        let mut text = text.into_owned();
        for axis in ["x", "y", "z"] {
            let (with_id, plain) = (
                pattern(&format!(r"local_size_{axis}_id *= *(\d+)")),
                pattern(&format!(r"local_size_{axis} *= *(\w+)")),
            );
            let Some(id) = with_id.captures(&text).map(|found| found[1].to_owned()) else { continue };
            let default = || plain.captures(&text).map(|found| found[1].to_owned());
            let size = format!(
                "local_size_{axis} = {}",
                given([&id; 2]).or_else(|| by_id.get(&id).cloned()).or_else(default).unwrap_or("1".into())
            );
            text = with_id.replace_all(&plain.replace_all(&text, &size), &size).into_owned();
        }
        source.text = pattern(r"\[\[ *(dont_)?unroll *\]\]").replace_all(&text, "").into_owned();
        if let Some((name, _)) = constants.iter().find(|(name, _)| !used.contains(name)) {
            bail!(Invalid, "{} has no specialization constant {name:?}", path.display());
        }
        Ok(source)
    }

    /// The compiler's message, with each place in the joined text turned into one in a file.
    pub fn locate(&self, error: GpuError) -> GpuError {
        let GpuError::Compile(message) = error else { return error };
        let place = pattern(&format!(r"{}:(\d+)", regex::escape(&self.files[0].to_string_lossy())));
        let located = place.replace_all(&message, |found: &Captures<'_>| {
            let origin = found[1].parse::<usize>().ok().and_then(|line| self.origins.get(line.checked_sub(1)?));
            origin.map_or(found[0].into(), |(file, line)| format!("{}:{line}", self.files[*file].display()))
        });
        GpuError::Compile(located.into_owned())
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        self.add_text(path, &user_file::read_text(path)?)
    }

    fn add_text(&mut self, path: &Path, text: &str) -> Result<()> {
        if self.once.iter().any(|once| once == path || self.library.is_empty() && is_same_place(once, path)) {
            return Ok(());
        }
        self.unused.retain(|name| !text.contains(name));
        let file = self.files.len();
        self.files.push(path.into());
        self.open.push(path.into());
        let mut conditions = Vec::new();
        let mut lines = (1..).zip(text.lines());
        while let Some((number, line)) = lines.next() {
            let mut line = Cow::from(line);
            while line.trim_start().starts_with('#')
                && let Some(start) = line.trim_end().strip_suffix('\\').map(str::len)
                && let Some((_, next)) = lines.next()
            {
                line.to_mut().replace_range(start.., next);
            }
            let kept =
                self.line(&line, path, &mut conditions).with_context(|| format!("{}:{number}", path.display()))?;
            self.origins.extend(kept.split('\n').map(|_| (file, number)));
            self.text.extend([&kept, "\n"]);
            let is_within_limits = self.text.len() <= MOST_BYTES && self.files.len() <= 4096;
            ensure!(is_within_limits, Invalid, "{} grows too large with what it includes", path.display());
        }
        ensure!(conditions.is_empty(), Invalid, "{}: an #if has no #endif", path.display());
        self.open.pop();
        Ok(())
    }

    /// What stands for a line in the text, after whatever it includes.
    fn line(&mut self, line: &str, path: &Path, conditions: &mut Vec<Condition>) -> Result<String> {
        let directive = line.trim_start().strip_prefix('#').map_or("", |rest| rest.split("//").next().unwrap_or(""));
        let directive = COMMENT.replace_all(directive, " ");
        let directive = directive.trim();
        let (word, rest) =
            directive.split_at(directive.find(|letter: char| !letter.is_alphabetic()).unwrap_or(directive.len()));
        let (rest, is_live) = (rest.trim(), conditions.iter().all(|condition| condition.holds));
        match word {
            "include" if is_live => return self.include(rest, path),
            "line" => {}
            "define" | "undef"
                if NAME.find(rest).is_some_and(|name| self.given.iter().any(|given| given == name.as_str())) => {}
            "version" if self.is_glsl => {
                let defines = self.defines.iter().map(|(name, value)| format!("\n#define {name} {value}"));
                return Ok(line.to_owned() + &defines.collect::<String>());
            }
            _ if self.is_glsl => return Ok(line.into()),
            "if" | "ifdef" | "ifndef" => {
                let holds = is_live
                    && if word == "if" {
                        self.holds(rest)?
                    } else {
                        self.defines.contains_key(rest) == (word == "ifdef")
                    };
                conditions.push(Condition { holds, is_settled: holds || !is_live });
            }
            "elif" | "else" | "endif" => {
                let last = conditions.pop().ok_or_else(|| error!(Invalid, "#{word} has no #if"))?;
                let holds = !last.is_settled && (word != "elif" || self.holds(rest)?);
                conditions
                    .extend((word != "endif").then_some(Condition { holds, is_settled: holds || last.is_settled }));
            }
            _ if !is_live => {}
            "define" => {
                let (name, value) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
                ensure!(!name.contains('('), Invalid, "a macro with arguments needs a `build` command that expands it");
                self.defines.insert(name.into(), value.trim().into());
            }
            "pragma" if rest == "once" => self.once.push(path.into()),
            "undef" => drop(self.defines.remove(rest)),
            "error" => bail!(Invalid, "#error {rest}"),
            _ => return self.expand(line, &mut Vec::new(), &mut 100_000),
        }
        Ok(String::new())
    }

    fn include(&mut self, name: &str, from: &Path) -> Result<String> {
        let name = name.trim_matches(['"', '<', '>']);
        if let Some((_, text)) = self.library.iter().find(|(known, _)| *known == name) {
            return self.add_text(Path::new(name), text).map(|()| String::new());
        }
        let mut places =
            from.parent().into_iter().chain(self.includes.iter().map(PathBuf::as_path)).map(|place| place.join(name));
        let fault = match places.find(|path| path.is_file()) {
            // GLSL's include guards are not read here. A file that is open already has one, or never ends.
            Some(path) if self.is_glsl && self.open.contains(&path) => return Ok(String::new()),
            Some(path) if self.open.len() < MOST_NESTING => return self.add_file(&path).map(|()| String::new()),
            Some(_) => format!("{name} includes itself"),
            None => format!("{name} is not beside the shader, or in a folder that `include` names"),
        };
        // In GLSL the line may be under a condition that does not hold, which only its own preprocessor knows.
        if self.is_glsl { Ok(format!("#error {fault}")) } else { Err(error!(Invalid, "{fault}")) }
    }

    /// A macro is not expanded within itself. `steps` bounds the work of macros that double each other.
    fn expand(&self, text: &str, within: &mut Vec<String>, steps: &mut usize) -> Result<String> {
        let (mut expanded, mut end) = (String::new(), 0);
        for name in NAME.find_iter(text) {
            let Some(value) = self.defines.get(name.as_str()) else { continue };
            if within.iter().any(|outer| outer == name.as_str()) {
                continue;
            }
            *steps = steps.saturating_sub(1 + value.len());
            ensure!(*steps > 0 && within.len() < MOST_NESTING, Invalid, "its macros grow without end");
            within.push(name.as_str().into());
            expanded.extend([&text[end..name.start()], &self.expand(value, within, steps)?]);
            (_, end) = (within.pop(), name.end());
        }
        Ok(expanded + &text[end..])
    }

    fn holds(&self, condition: &str) -> Result<bool> {
        let flag = |is_set: bool| if is_set { "1" } else { "0" };
        let text = DEFINED.replace_all(condition, |found: &Captures<'_>| {
            flag(found.iter().skip(1).flatten().any(|name| self.defines.contains_key(name.as_str())))
        });
        // A name that is not defined is 0.
        let text = NAME.replace_all(&self.expand(&text, &mut Vec::new(), &mut 100_000)?, "0").replace(['u', 'U'], "");
        let value = Expression::<Infallible>::parse(&text).and_then(|expression| expression.evaluate(&|_| 0));
        Ok(value.map_err(|fault| error!(Invalid, "#if {condition}: {fault}"))?.is_true())
    }
}
