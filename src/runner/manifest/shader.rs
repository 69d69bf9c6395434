//! A pass's shader, built for one format and for the values that its defines and constants come to.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::check::check_against_shader;
use super::schema::{Computed, Define, Manifest, Step};
use super::variables::{Expression, Variable};
use crate::base::expression::Number;
use crate::base::user_file;
use crate::error::{Context, Result, bail, error};
use crate::format::Format;
use crate::gpu::{Module, Part, Shader, Source};
use crate::interpreter::Allowances;

pub struct UserShader {
    pub shader: Arc<Shader>,
    /// It and those that it includes.
    pub files: Vec<PathBuf>,
    pub unused_defines: Vec<String>,
    pub uses_subgroups: bool,
}

/// All that a shader is built from.
#[derive(Default, PartialEq)]
pub struct Variant {
    pub path: PathBuf,
    pub entry: Option<String>,
    pub includes: Vec<PathBuf>,
    pub defines: Vec<(String, String)>,
    pub constants: Vec<(String, f64)>,
}

/// `text` with `{format}` and `{value_format}` filled in, in either case.
pub fn for_formats(text: &str, [format, values]: [&Format; 2]) -> String {
    [("{format}", format.name()), ("{value_format}", values.name())]
        .iter()
        .fold(text.to_owned(), |text, (word, name)| {
            text.replace(word, name).replace(&word.to_uppercase(), &name.to_uppercase())
        })
}

impl Variant {
    pub fn of(step: &Step, folder: &Path, part: &Part, token: usize) -> Result<Self> {
        let problem = &part.problem;
        let fill = |text: &String| {
            for_formats(text, [problem.format, problem.counts().value_format.unwrap_or(problem.format)])
        };
        let evaluate = |expression: &Expression| {
            expression
                .evaluate(&|variable: Variable| variable.value(part, token))
                .map_err(|fault| error!(Invalid, "{fault}"))
        };
        let mut defines = Vec::new();
        for (name, define) in &step.defines {
            let text = match define {
                Define::Undefined => continue,
                Define::Text(text) => fill(text),
                Define::Computed(Computed { when: Some(when), .. }) if !evaluate(when)?.is_true() => continue,
                Define::Computed(Computed { expr, .. }) => {
                    match expr.as_ref().map_or(Ok(Number::Integer(1)), evaluate)? {
                        Number::Integer(value) => value.to_string(),
                        Number::Float(value) => format!("{value:?}"),
                    }
                }
            };
            defines.push((fill(name), text));
        }
        let constants = step.constants.iter().map(|(name, value)| Ok((name.clone(), evaluate(value)?.float())));
        Ok(Self {
            path: folder.join(step.shader.as_ref().map(fill).unwrap_or_default()),
            entry: step.entry.as_ref().map(fill),
            includes: step.include.iter().map(|place| folder.join(fill(place))).collect(),
            defines,
            constants: constants.collect::<Result<_>>()?,
        })
    }

    /// With the files that were read for it, and the defines that it never mentions.
    pub fn parse(&self) -> Result<(Module, Vec<PathBuf>, Vec<String>)> {
        let Self { path, includes, .. } = self;
        let (entry, defines) = (self.entry.as_deref(), self.defines.iter().cloned().collect());
        let constants = Vec::from_iter(self.constants.iter().map(|(name, value)| (name.as_str(), *value)));
        Ok(match self.language().as_str() {
            "wgsl" => {
                let source = Source::of_wgsl(path, includes, defines)?;
                let module = Module::from_wgsl(&source.text, path, entry).map_err(|error| source.locate(error))?;
                (module.with_lines_of(&source), source.files, source.unused)
            }
            "comp" | "glsl" => {
                let source = Source::of_glsl(path, includes, defines, &constants)?;
                let module = Module::from_glsl(&source.text, path, entry).map_err(|error| source.locate(error))?;
                (module.with_lines_of(&source), source.files, source.unused)
            }
            "spv" => {
                let module = Module::from_spirv(&user_file::read(path)?, path, entry, &constants);
                (module.context(path.display())?, vec![path.clone()], Vec::new())
            }
            _ => bail!(
                Invalid,
                "cannot tell the language of {}: its name must end in .wgsl, .comp, .glsl or .spv",
                path.display()
            ),
        })
    }

    fn language(&self) -> String {
        self.path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
    }

    pub fn load(&self, manifest: &Manifest, step: &Step) -> Result<UserShader> {
        let (module, files, unused_defines) = self.parse()?;
        check_against_shader(step, &module)?;
        let uses_subgroups = module.uses_subgroups();
        let allowances = Allowances {
            robust_reads: manifest.robust_reads,
            zeroed_memory: manifest.zeroed_workgroup_memory,
            // In a shader with no subgroup operations, a least width can only mean that its threads rely on running in step.
            lockstep_subgroups: manifest.min_subgroup_size > 0 && !uses_subgroups,
        };
        // The other languages have their constants in the module already.
        let overrides = if self.language() == "wgsl" { self.constants.clone() } else { Vec::new() };
        Ok(UserShader {
            shader: Arc::new(Shader::of_user(module, overrides, allowances)),
            files,
            unused_defines,
            uses_subgroups,
        })
    }
}
