//! A manifest's shader for one format: building it, and calling it as the manifest says.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::check::check_against_shader;
use super::schema::{Contents, Dispatch, Manifest};
use super::variables::Variable;
use crate::base::user_file;
use crate::error::{Context, Result, bail};
use crate::format::Format;
use crate::gpu::Source;
use crate::gpu::{Checks, Conventions, Gpu, GpuError, Kernel, Module, Part, Pass, Pipeline, Resource, Slot};
use crate::runner::interface::Purpose;

pub struct Shader {
    pub module: Module,
    /// It and those that it includes.
    pub files: Vec<PathBuf>,
    /// Whether the manifest's constants are for the pipeline, or are in the module already.
    has_overrides: bool,
    /// To check, and to time.
    pipelines: [OnceLock<Result<Arc<Pipeline>, GpuError>>; 2],
}

/// A shader as a kernel.
pub struct Call<'a> {
    pub path: &'a Path,
    pub manifest: &'a Manifest,
    pub shader: &'a Shader,
    pub purpose: Purpose,
}

/// `text` with `{format}` and `{FORMAT}` filled in.
pub fn for_format(text: &str, format: &Format) -> String {
    text.replace("{format}", format.name()).replace("{FORMAT}", &format.name().to_uppercase())
}

impl Shader {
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
        let (module, files) = match language.to_str() {
            Some("wgsl") => {
                let source = Source::of_wgsl(&path, &includes, defines)?;
                (Module::from_wgsl(&source.text, &path, entry).map_err(|error| source.locate(error))?, source.files)
            }
            Some("comp" | "glsl") => {
                let source = Source::of_glsl(&path, &includes, defines, &constants)?;
                (Module::from_glsl(&source.text, &path, entry).map_err(|error| source.locate(error))?, source.files)
            }
            Some("spv") => {
                let module = Module::from_spirv(&user_file::read(&path)?, &path, entry, &constants);
                (module.with_context(|| path.display().to_string())?, vec![path])
            }
            _ => bail!(
                Invalid,
                "cannot tell the language of {}: its name must end in .wgsl, .comp, .glsl or .spv",
                path.display()
            ),
        };
        check_against_shader(manifest, &module)?;
        Ok(Self { module, files, has_overrides: language == "wgsl", pipelines: Default::default() })
    }
}

impl Manifest {
    fn constants(&self) -> Vec<(&str, f64)> {
        self.constants.iter().map(|(name, value)| (name.as_str(), *value)).collect()
    }
}

impl Call<'_> {
    fn pass(&self, pipeline: &Arc<Pipeline>, part: &Part, token: usize) -> Result<Pass, String> {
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
            Contents::Indices => Resource::Indices,
            Contents::Mask => Resource::Mask,
            Contents::Output => Resource::Output,
            Contents::Params => Resource::Params,
        };
        let bindings =
            self.manifest.bindings.iter().map(|at| (Slot { group: at.group, binding: at.binding }, resource(at.holds)));
        Ok(Pass {
            pipeline: Arc::clone(pipeline),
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

    fn passes(&self, gpu: &Gpu, part: &Part) -> Result<Vec<Pass>, GpuError> {
        let Self { manifest, shader, purpose, .. } = *self;
        let pipeline = shader.pipelines[purpose as usize].get_or_init(|| {
            let instrumented = (purpose == Purpose::Check).then(|| shader.module.instrumented(!manifest.robust_reads));
            let constants = if shader.has_overrides { manifest.constants() } else { Vec::new() };
            gpu.compile(instrumented.as_ref().unwrap_or(&shader.module), &constants, Checks::On).map(Arc::new)
        });
        let pipeline = pipeline.clone()?;
        let dispatches = if manifest.dispatch == Dispatch::PerToken { part.problem.counts().batch } else { 1 };
        let passes: Result<_, _> = (0..dispatches).map(|token| self.pass(&pipeline, part, token)).collect();
        passes.map_err(|fault| GpuError::Rejected(format!("{}: {fault}", self.path.display())))
    }
}
