//! A manifest's shaders as a kernel: their dispatches, and the weights in the form that they take.

use std::sync::Arc;

use super::kernel::UserKernel;
use super::schema::{Binding, Contents, Step};
use super::shader::for_formats;
use super::variables::Variable;
use crate::base::text::distinct;
use crate::error::{Context, Error, Result, ensure, error};
use crate::gpu::{Conventions, GpuError, Kernel, Part, Pass, Resource, Slot};
use crate::runner::launch::Launch;

/// How many times their size repacked weights may be, beside so many bytes.
const MOST_GROWTH: u64 = 64;
const SPARE_BYTES: u64 = 1 << 24;

pub struct Call<'a> {
    pub kernel: &'a UserKernel,
    /// For each of the manifest's table files, as its format has it.
    pub tables: &'a [Vec<u8>],
}

/// Which matrix, which bytes of its blocks, and what command.
type Packing<'a> = (usize, &'a [[usize; 2]], Option<&'a [String]>);

fn packing(binding: &Binding) -> Option<Packing<'_>> {
    Some((binding.matrix()?, &binding.bytes, binding.repack.as_deref()))
}

impl Call<'_> {
    fn packings(&self) -> Vec<Packing<'_>> {
        distinct(self.kernel.manifest.bindings().filter_map(packing))
    }

    fn resource(&self, binding: &Binding) -> Resource {
        let manifest = &self.kernel.manifest;
        let found = |index: Option<usize>| index.expect("the manifest was checked");
        match binding.holds {
            Contents::Weights | Contents::Gate | Contents::Up | Contents::Values => {
                let repacked = || self.packings().into_iter().position(|known| Some(known) == packing(binding));
                Resource::Weights(found(if manifest.repacks() { repacked() } else { binding.matrix() }))
            }
            Contents::Input | Contents::RotatedInput | Contents::InputF16 | Contents::InputQ8_1 => Resource::Input,
            Contents::Indices | Contents::IndicesI64 => Resource::Indices,
            Contents::Sinks => Resource::Sinks,
            Contents::Mask => Resource::Mask,
            Contents::Output => Resource::Output,
            Contents::Params => Resource::Params,
            Contents::Scratch => {
                Resource::Scratch(found(manifest.scratch.keys().position(|name| Some(name) == binding.name.as_ref())))
            }
            Contents::Table => Resource::Table(found(
                manifest.table_files().iter().position(|&file| Some(file) == binding.file.as_ref()),
            )),
        }
    }

    fn pass(&self, (index, step): (usize, &Step), part: &Part, token: usize) -> Result<Option<Pass>> {
        let (value_of, invalid) =
            (|variable: Variable| variable.value(part, token), |fault| error!(Invalid, "{fault}"));
        if let Some(when) = &step.when
            && !when.evaluate(&value_of).map_err(invalid)?.is_true()
        {
            return Ok(None);
        }
        let mut groups = [1; 3];
        for (count, expression) in groups.iter_mut().zip(&step.workgroups) {
            *count = expression.evaluate_within(0..=i64::MAX, &value_of).map_err(invalid)? as u64;
        }
        let scratch = self.kernel.manifest.scratch.values().map(|bytes| bytes.evaluate_within(0..=1 << 48, &value_of));
        let bindings =
            step.bindings.iter().map(|at| (Slot { group: at.group, binding: at.binding }, self.resource(at)));
        Ok(Some(Pass {
            shader: Arc::clone(&self.kernel.shader(index, part, token)?.shader),
            bindings: bindings.collect(),
            params: step
                .params
                .iter()
                .map(|word| word.evaluate_word(&value_of).map_err(invalid))
                .collect::<Result<_>>()?,
            scratch_bytes: scratch.map(|bytes| Ok(bytes.map_err(invalid)? as usize)).collect::<Result<_>>()?,
            groups,
        }))
    }

    fn repacked(&self, (matrix, planes, command): Packing<'_>, part: &Part, plain: &[u8]) -> Result<Vec<u8>> {
        let problem = &part.problem;
        let formats = [problem.format, problem.counts().value_format.unwrap_or(problem.format)];
        let (format, cols) = (formats[matrix], [problem.cols, problem.value_cols()][matrix]);
        if let Some(words) = command {
            let shape = [plain.len() / format.bytes_for(cols), cols].map(|size| size.to_string());
            let words = Vec::from_iter(words.iter().map(|word| for_formats(word, formats)).chain(shape));
            let launch = Launch::of_user(&words, self.kernel.folder(), self.kernel.patience)?;
            let bytes = launch.output(plain, MOST_GROWTH * plain.len() as u64 + SPARE_BYTES).context("`repack`")?;
            ensure!(!bytes.is_empty(), Invalid, "`repack` wrote nothing to stdout");
            return Ok(bytes);
        }
        let plane =
            |&[from, to]: &[usize; 2]| plain.chunks(format.block_bytes()).flat_map(move |block| &block[from..to]);
        Ok(if planes.is_empty() { plain.to_vec() } else { planes.iter().flat_map(plane).copied().collect() })
    }

    fn rejected(&self, error: Error) -> GpuError {
        GpuError::Rejected(format!("{}: {error}", self.kernel.path().display()))
    }
}

impl Kernel for Call<'_> {
    fn conventions(&self) -> Conventions {
        self.kernel.manifest.conventions()
    }

    /// A token goes through neighbouring passes that are for each token before the next starts, so they can share scratch.
    fn passes(&self, part: &Part) -> Result<Vec<Pass>, GpuError> {
        let (steps, mut passes) = (Vec::from_iter(self.kernel.manifest.steps.iter().enumerate()), Vec::new());
        for run in steps.chunk_by(|(_, first), (_, second)| first.is_per_token() == second.is_per_token()) {
            for token in 0..if run[0].1.is_per_token() { part.problem.counts().batch } else { 1 } {
                for &step in run {
                    passes.extend(self.pass(step, part, token).map_err(|error| self.rejected(error))?);
                }
            }
        }
        match passes.iter().flat_map(|pass| &pass.scratch_bytes).max() {
            Some(&bytes) if bytes > part.limits.binding_bytes => Err(GpuError::TooLarge(bytes)),
            _ if passes.is_empty() => {
                Err(self.rejected(error!(Invalid, "no pass's `when` holds; `shapes.when` rules a case out")))
            }
            _ => Ok(passes),
        }
    }

    fn tables(&self) -> &[Vec<u8>] {
        self.tables
    }

    fn repack(&self, part: &Part, plain: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>, GpuError> {
        let repacked = self.packings().into_iter().map(|packing| self.repacked(packing, part, &plain[packing.0]));
        repacked.collect::<Result<_>>().map_err(|error| self.rejected(error))
    }
}
