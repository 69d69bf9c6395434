//! A manifest's shader for one format: building it, and calling it as the manifest says.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::check::check_against_shader;
use super::schema::{Contents, Dispatch, Manifest};
use super::variables::Variable;
use crate::base::user_file;
use crate::error::{Context, Result, bail};
use crate::format::Format;
use crate::gpu::{Conventions, GpuError, Kernel, Module, Part, Pass, Resource, Shader, Slot, Source};
use crate::interpreter::{Allowances, SUBGROUP_SIZES};

/// For a shader to which the width makes no difference.
const USUAL_SUBGROUP_SIZE: u32 = 32;

pub struct UserShader {
    shader: Arc<Shader>,
    /// It and those that it includes.
    pub files: Vec<PathBuf>,
    pub unused_defines: Vec<String>,
    /// Those to interpret it with.
    pub subgroup_sizes: Vec<u32>,
}

/// A shader as a kernel.
pub struct Call<'a> {
    pub path: &'a Path,
    pub manifest: &'a Manifest,
    pub shader: &'a UserShader,
}

/// `text` with `{format}` and `{FORMAT}` filled in.
pub fn for_format(text: &str, format: &Format) -> String {
    text.replace("{format}", format.name()).replace("{FORMAT}", &format.name().to_uppercase())
}

impl UserShader {
    pub fn load(manifest: &Manifest, folder: &Path, name: &str, format: &Format) -> Result<Self> {
        let path = folder.join(for_format(name, format));
        let entry = manifest.entry.as_ref().map(|entry| for_format(entry, format));
        let (entry, constants) = (entry.as_deref(), manifest.constants());
        let includes: Vec<_> = manifest.include.iter().map(|place| folder.join(for_format(place, format))).collect();
        let define = |(name, value): (&String, &toml::Value)| {
            let text = match value {
                toml::Value::Boolean(false) => return None,
                toml::Value::Boolean(true) => "1".into(),
                toml::Value::String(text) => for_format(text, format),
                number => number.to_string(),
            };
            Some((for_format(name, format), text))
        };
        let defines = manifest.defines.iter().filter_map(define).collect();

        let language = path.extension().unwrap_or_default().to_ascii_lowercase();
        let (module, files, unused_defines) = match language.to_str() {
            Some("wgsl") => {
                let source = Source::of_wgsl(&path, &includes, defines)?;
                let module = Module::from_wgsl(&source.text, &path, entry).map_err(|error| source.locate(error))?;
                (module.with_lines_of(&source), source.files, source.unused)
            }
            Some("comp" | "glsl") => {
                let source = Source::of_glsl(&path, &includes, defines, &constants)?;
                let module = Module::from_glsl(&source.text, &path, entry).map_err(|error| source.locate(error))?;
                (module.with_lines_of(&source), source.files, source.unused)
            }
            Some("spv") => {
                let module = Module::from_spirv(&user_file::read(&path)?, &path, entry, &constants);
                (module.with_context(|| path.display().to_string())?, vec![path], Vec::new())
            }
            _ => bail!(
                Invalid,
                "cannot tell the language of {}: its name must end in .wgsl, .comp, .glsl or .spv",
                path.display()
            ),
        };
        check_against_shader(manifest, &module)?;

        let (uses_subgroups, meant_for) = (module.uses_subgroups(), manifest.subgroup_range());
        // In a shader with no subgroup operations, a least width can only mean that its threads rely on running in step.
        let lockstep_subgroups = manifest.min_subgroup_size > 0 && !uses_subgroups;
        let mut subgroup_sizes = Vec::from_iter(SUBGROUP_SIZES.into_iter().filter(|size| meant_for.contains(size)));
        if lockstep_subgroups {
            subgroup_sizes.truncate(1);
        } else if !uses_subgroups {
            subgroup_sizes = vec![USUAL_SUBGROUP_SIZE];
        }
        let (robust_reads, zeroed_memory) = (manifest.robust_reads, manifest.zeroed_workgroup_memory);
        // The other languages have their constants in the module already.
        let overrides = if language == "wgsl" { manifest.constants.clone().into_iter().collect() } else { Vec::new() };
        let shader = Arc::new(Shader::of_user(
            module,
            overrides,
            Allowances { robust_reads, zeroed_memory, lockstep_subgroups },
        ));
        Ok(Self { shader, files, unused_defines, subgroup_sizes })
    }
}

impl Manifest {
    fn constants(&self) -> Vec<(&str, f64)> {
        self.constants.iter().map(|(name, value)| (name.as_str(), *value)).collect()
    }
}

impl Call<'_> {
    fn pass(&self, part: &Part, token: usize) -> Result<Pass, String> {
        let value_of = |variable: Variable| variable.value(part, token);
        let words =
            self.manifest.params.iter().map(|word| word.evaluate_within(i32::MIN.into()..=u32::MAX.into(), &value_of));
        let mut groups = [1; 3];
        for (count, expression) in groups.iter_mut().zip(&self.manifest.workgroups) {
            *count = expression.evaluate_within(0..=i64::MAX, &value_of)? as u64;
        }
        let resource = |contents| match contents {
            Contents::Weights | Contents::Gate => Resource::Weights(0),
            Contents::Up | Contents::Values => Resource::Weights(1),
            Contents::Input | Contents::RotatedInput | Contents::InputF16 | Contents::InputQ8_1 => Resource::Input,
            Contents::Indices | Contents::IndicesI64 => Resource::Indices,
            Contents::Sinks => Resource::Sinks,
            Contents::Mask => Resource::Mask,
            Contents::Output => Resource::Output,
            Contents::Params => Resource::Params,
        };
        let bindings =
            self.manifest.bindings.iter().map(|at| (Slot { group: at.group, binding: at.binding }, resource(at.holds)));
        Ok(Pass {
            shader: Arc::clone(&self.shader.shader),
            bindings: bindings.collect(),
            params: words.map(|word| word.map(|word| word as u32)).collect::<Result<_, _>>()?,
            scratch_bytes: 0,
            groups,
        })
    }
}

impl Kernel for Call<'_> {
    fn conventions(&self) -> Conventions {
        self.manifest.conventions()
    }

    fn passes(&self, part: &Part) -> Result<Vec<Pass>, GpuError> {
        let dispatches = if self.manifest.dispatch == Dispatch::PerToken { part.problem.counts().batch } else { 1 };
        let passes: Result<_, _> = (0..dispatches).map(|token| self.pass(part, token)).collect();
        passes.map_err(|fault| GpuError::Rejected(format!("{}: {fault}", self.path.display())))
    }
}
