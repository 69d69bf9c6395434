//! A manifest that has been read and checked, and the shaders and tables that it names.

use std::io::SeekFrom;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::schema::Manifest;
use super::shader::{UserShader, Variant, for_formats};
use super::{check, claims, files, formats};
use crate::base::lock::locked;
use crate::base::patience::Patience;
use crate::base::text::{distinct, printable};
use crate::base::user_file;
use crate::error::{Context, Result, ensure};
use crate::format::Format;
use crate::gpu::Part;
use crate::interpreter::SUBGROUP_SIZES;
use crate::ops::cases::base_of;
use crate::ops::{Precision, Problem};
use crate::runner::launch::Launch;

/// Of what a build that failed has said.
const MOST_BUILD_LINES: usize = 20;
/// For a shader to which the width makes no difference.
const USUAL_SUBGROUP_SIZE: u32 = 32;

/// Reading and building one needs no GPU.
pub struct UserKernel {
    /// The manifest, and then those that it extends.
    sources: Vec<PathBuf>,
    pub name: String,
    pub(super) manifest: Manifest,
    pub(super) patience: Patience,
    /// Those that have been needed so far, each with the index of its pass.
    shaders: Mutex<Vec<(usize, Variant, Arc<UserShader>)>>,
    /// For each format that was built.
    pub(super) tables: Vec<Tables>,
}

pub(super) struct Tables {
    pub format: &'static Format,
    paths: Vec<PathBuf>,
    pub contents: Vec<Vec<u8>>,
}

impl UserKernel {
    /// Builds and reads the shaders for those of its formats that are in `only`, or for all if that is empty.
    pub fn build(&mut self, only: &[&'static Format]) -> Result<()> {
        self.run_build(only).and_then(|()| self.load_shaders(only)).context(self.path().display())
    }

    /// This runs none of its commands. It does open any build of ggml that defines a format.
    pub fn read(path: &Path, patience: Patience) -> Result<Self> {
        Self::parse(path, &user_file::read_text(path)?, patience)
    }

    /// As if that file had this text.
    pub fn parse(path: &Path, text: &str, patience: Patience) -> Result<Self> {
        let (mut manifest, sources) = files::parse(path, text)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let resolve = |entries: &[formats::FormatEntry]| -> Result<Vec<_>> {
            entries.iter().map(|entry| entry.resolve(folder, patience).context(path.display())).collect()
        };
        (manifest.formats, manifest.value_formats) = (resolve(&manifest.format)?, resolve(&manifest.value_format)?);
        check::check(&manifest).context(path.display())?;
        let name =
            manifest.name.clone().unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into());
        // Reports tell qtool's kernels and ggml's from users' by name.
        let name = match printable(name.as_bytes()) {
            name if name == "qtool" => name + " (yours)",
            name if name.starts_with("ggml-") => format!("your {name}"),
            name => name,
        };
        Ok(Self { sources, name, manifest, patience, shaders: Mutex::default(), tables: Vec::new() })
    }

    pub fn path(&self) -> &Path {
        &self.sources[0]
    }

    pub(super) fn folder(&self) -> &Path {
        self.path().parent().unwrap_or(Path::new(""))
    }

    fn formats(&self, only: &[&'static Format]) -> Vec<&'static Format> {
        let is_wanted = |format: &&'static Format| {
            (only.is_empty() || only.contains(format)) && !self.manifest.rules.skips_all_of(format)
        };
        self.manifest.formats.iter().copied().filter(is_wanted).collect()
    }

    fn run_build(&self, only: &[&'static Format]) -> Result<()> {
        let (Some(build), patience) = (&self.manifest.build, self.patience) else { return Ok(()) };
        let pairs = self.formats(only).into_iter().flat_map(|format| {
            [format].into_iter().chain(self.manifest.value_formats.clone()).map(move |values| [format, values])
        });
        for words in distinct(pairs.map(|pair| Vec::from_iter(build.iter().map(|word| for_formats(word, pair))))) {
            let line = shell_words::join(&words);
            let mut started = Launch::of_user(&words, self.folder(), patience)?.start(false)?;
            let status = started.wait(patience).context(&line)??;
            let mut said = started.said(SeekFrom::Start(0), 1 << 16);
            said.truncate(MOST_BUILD_LINES);
            ensure!(status.success(), Invalid, "{line} ended with {status}:\n{}", said.join("\n"));
        }
        Ok(())
    }

    /// Those of each format's plainest case, so that a mistake shows before any case runs.
    pub fn load_shaders(&mut self, only: &[&'static Format]) -> Result<()> {
        for format in self.formats(only).into_iter().filter(|_| self.manifest.command.is_none()) {
            let op = self.manifest.ops.iter().find(|op| op.operation().is_defined_for(format)).expect("it was checked");
            let base = base_of(&op.problem(format, 1, 32));
            let loaded = self.shaders_for(&self.adapt(base).unwrap_or(base));
            if self.manifest.formats.len() > 1 {
                loaded.context(format)?
            } else {
                loaded?
            };

            let path = |file: &&String| self.folder().join(for_formats(file, [format; 2]));
            let paths = Vec::from_iter(self.manifest.table_files().iter().map(path));
            let contents = paths.iter().map(|path| user_file::read(path)).collect::<Result<_>>()?;
            self.tables.push(Tables { format, paths, contents });
        }
        Ok(())
    }

    pub(super) fn shader(&self, index: usize, part: &Part, token: usize) -> Result<Arc<UserShader>> {
        let step = &self.manifest.steps[index];
        let (variant, mut shaders) = (Variant::of(step, self.folder(), part, token)?, locked(&self.shaders));
        if let Some((.., shader)) = shaders.iter().find(|known| (known.0, &known.1) == (index, &variant)) {
            return Ok(Arc::clone(shader));
        }
        let shader = Arc::new(self.manifest.in_step(index, variant.load(&self.manifest, step))?);
        shaders.push((index, variant, Arc::clone(&shader)));
        Ok(shader)
    }

    /// Of each pass that runs.
    fn shaders_for(&self, problem: &Problem) -> Result<Vec<Arc<UserShader>>> {
        let Some(part) = self.manifest.whole(problem) else { return Ok(Vec::new()) };
        let steps =
            self.manifest.steps.iter().enumerate().filter(|(_, step)| claims::may_hold(step.when.as_ref(), &part));
        steps.map(|(index, _)| self.shader(index, &part, 0)).collect()
    }

    /// The widths to interpret it with.
    pub(super) fn subgroup_sizes(&self, problem: &Problem) -> Vec<u32> {
        let meant_for = SUBGROUP_SIZES.into_iter().filter(|size| self.manifest.subgroup_range().contains(size));
        // A shader that cannot be loaded is reported when it is called.
        if self.shaders_for(problem).unwrap_or_default().iter().any(|shader| shader.uses_subgroups) {
            meant_for.collect()
        } else if self.manifest.min_subgroup_size > 0 {
            meant_for.take(1).collect()
        } else {
            vec![USUAL_SUBGROUP_SIZE]
        }
    }

    /// The manifests, the shaders and the tables.
    pub fn files(&self) -> Vec<PathBuf> {
        let of_shaders = Vec::from_iter(locked(&self.shaders).iter().flat_map(|(.., shader)| shader.files.clone()));
        [of_shaders, self.tables.iter().flat_map(|tables| tables.paths.clone()).collect(), self.sources.clone()]
            .concat()
    }

    pub fn needs_device(&self) -> bool {
        self.manifest.command.is_none()
    }

    pub fn precision(&self, problem: &Problem) -> Precision {
        self.manifest.precision_for(problem)
    }

    pub fn adapt(&self, problem: Problem) -> Option<Problem> {
        self.manifest.adapt(problem)
    }

    /// The defines that no shader which has them mentions.
    pub(super) fn unused_defines(&self) -> Vec<String> {
        // Shared settings are for several shaders, of which each needs only some.
        if self.sources.len() > 1 {
            return Vec::new();
        }
        let shaders = locked(&self.shaders);
        // A name that is made for each format may well mean nothing for some.
        let is_plain = |name: &String| self.manifest.steps.iter().any(|step| step.defines.contains_key(name));
        let is_used = |name: &String| {
            let has = |variant: &Variant| variant.defines.iter().any(|(defined, _)| defined == name);
            shaders.iter().any(|(_, variant, shader)| has(variant) && !shader.unused_defines.contains(name))
        };
        distinct(
            shaders
                .iter()
                .flat_map(|(.., shader)| &shader.unused_defines)
                .filter(|name| is_plain(name) && !is_used(name))
                .cloned(),
        )
    }
}
